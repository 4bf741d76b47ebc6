import pytest

from kestrel.advisor.masking import Masker
from kestrel.lessons.wording import forbidden

SOUND = """\
The market leader's move is under -3% over 24 hours, and breadth is below 25%.
Large traders' long/short ratio rose over 5% while fear and greed is above 80.
RSI is between 60 and 70, or above 80.
RSI in the trade's direction is elevated, above 72, while the hourly trend is flat.
The 4-hour and 1-hour trends disagree, so the pullback is more likely a reversal.
The 4h trend is positive but the 1h trend has turned negative.
Funding paid by the trade's side is above +0.0300% per 8 hours and price is extended.
Open interest rose more than 10% over 24 hours while price stalled.
Open interest is up over 5% in 24 hours against a falling price, which marks new shorts.
OI has risen more than 8% over 24h with funding elevated.
Funding is high, above 0.05%, and the trend is mature.
Funding is neutral or negative (e.g. below 0.01%).
Volume above 3x its mean reflects profit-taking rather than fresh demand.
A volume spike of 4x tends to be lost within a few candles as price returns to the mean.
Price is more than 3 ATRs from the hourly mean.
Price has moved 2.5-3 ATRs from the hourly mean.
Price is extended 2+ ATRs beyond the hourly mean.
Price is 2 to 3 ATRs above its mean.
Price extension above 2.5 with RSI over 70.
Price stalls and RSI is over 70.
Price is more than 2 hourly ATRs from the mean.
The price holds for 12 hours after the breakout.
The breakout holds for the first 2-3 candles after entry.
No follow-through within 4 bars of the signal.
At least 2 of the 3 readings are unfavourable.
The scanner score is 85 or higher but participation is thin.
The setup is a long in a ranging regime (efficiency under 0.3).
Reward-to-risk is below 1.5 and costs are high.
A 2:1 target is rarely reached in a quiet regime.
A 2R target is rarely reached before the time limit in a quiet regime.
Momentum may fade 2 to 3 hours after a cascade as forced flow ends.
A ripple of liquidations can become an avalanche in a thin book.
The flow of forced orders is one-sided, and a stable base has not formed.
Stablecoin supply is falling by more than 1% a week.
An unlock of more than 2% of supply is announced in a note.
A note under 6h old reports a token unlock, and the setup is long.
The 20-period hourly mean is flat and the 50-bar trend is negative.
The 15-minute signal candle is heavy but the higher timeframes are flat.
The trade is against a 4-hour trend of -1.5 or worse.
Both the 4-hour trend (>+2 ATRs) and hourly trend (>+1 ATR) agree with the trade.
Apply a negative score delta of -5 to -10 when participation is thin.
Lower confidence below 0.6 when readings conflict.
Volume is less than 80% of its recent mean.
Volume is at least 50% above its recent mean.
Volatility is 30% above its usual level.
A stop-loss at 2x ATR is too tight when volatility is rising.
Candidate A or B has a higher score and less extension.
A high percentage of breakouts fail when the regime is ranging.
Funding exceeds 3 bps per 8 hours.
Funding is above 0.0003 per period.
Price moves sideways for 24 hours.
Long trend pullback with 4-hour trend >= +2.0, extension <= 1.0 and RSI 40-55.
The setup would be invalid if volume stays above 2x for several consecutive candles.
With costs of more than 0.1 stop distances, a marginal setup has no edge left.
A scanner score in the low 80s is not enough when the regime is ranging.
A 10% rise in open interest with flat funding shows balanced positioning.
The hourly trend is weaker than the 4-hour trend by more than 2 ATRs.
RSI holds above 70 for hours in a strong trend, so it is no reason to veto.
Such setups tend to stall and reach the 48-hour limit without resolving.
Volume is only 1.0-1.3 times its recent mean on the signal candle.
Both trends are above +1.5, volume is over 2, and funding is under 0.01%.
The stop is tight (under ~1.5% away) relative to the current volatility.
Stop distance is below 1% of price.
Funding over 0.05% with RSI above 70 on the 4-hour trend
Volume under 1.2 times its mean, when price is 2.5 ATRs out, near the high
当RSI高于70且偏离小时均线超过2.5个ATR时，突破多为追高，应降低评分。
价格偏离小时均线超过3个ATR时，均值回归压力增大。
价格偏离均线超过3倍ATR。
4小时趋势与1小时趋势方向相反时，回调更可能是反转。
资金费率高于0.05%时，多头拥挤，容易因止损而亏损。
止损距离小于1%时，正常波动即可触发止损。
成交量超过均值3倍往往意味着获利盘了结，盈利者离场。
未平仓合约24小时内增加超过10%，且价格滞涨。
持仓量在24小时内上升10%以上而价格横盘。
資金費率高於0.05%，且成交量低於1.2倍時。
波動率高於1.5且趨勢低於1時。
突破后3根K线内没有跟进。
盈亏比低于1.5倍时不宜入场。
目标为2倍止损距离时，低波动下难以达到。
乖离超过2.5且量比低于1.2。
成交量低于均量的80%。
RSI处于60至70之间，或高于80。
这一点在震荡市中尤为重要，切忌一刀切。
逆势做多如同接飞刀，十分危险。
市场情绪过于乐观时，雪崩式清算更易发生。
当4小时趋势大于+2个ATR、成交量在1.5倍以上时，可适当容忍RSI偏高。
RSI超过75且波动率达到平时的1.5倍以上。
资金费率每8小时超过0.03%，说明多头拥挤。
做空时若小时趋势弱于-1，反弹风险较大。
放量2倍以上但收盘疲弱，多为诱多。
评分在80分以上但处于震荡市。
止损幅度不足1.2%，手续费占比过高。
出现解锁公告后的24至48小时内。
千万不要在清算潮中追单，万一反转损失很大。
资金费率高于0.05%，且成交量低于1.2倍时
""".splitlines()

COINS = """\
Bitcoin leads the rest
SOL tends to overshoot
Solana tends to overshoot
sol overshoots
NEAR is weak on weekends
比特币下跌时山寨币跟跌
大饼走弱时不要追多
WIF tends to overshoot after a spike
以太坊走弱时不要追多
As on 5 August, it fell
""".splitlines()

PRICES = """\
Support at 142.5 tends to hold
Support at 95 tends to hold when volume is heavy
Volume dries up near 64,000
Volume dries up near 64k
Volume fades once price passes 95
The trend is strong while it trades above 98.5
RSI is over 70 and it trades above 25
The trend breaks at the 0.52 level
It turned at $3 billion
Buy under 0.0000013 on volume
Resistance near 3.5 caps the trend
It holds above sixty thousand dollars
跌破六万美元后反弹
跌破六万后反弹
趋势在95附近有支撑
价格高于95时成交量萎缩
币价突破25后趋势加速
As in 2021, it fell
""".splitlines()

RETURNS = """\
Such trades made 4.2% on average
Such trades made four percent on average
High funding lost 3%
High funding trades fell 3% within a day
With high funding the coin dropped 12%
Open interest rose and the trade gained 5%
This paid +1.9R
The trade made 1.9R
It lost 1.05 stop distances
The last such trade with high volume returned +1.9
The last such trade with a strong trend lost 1.05
Such setups doubled the account on 3x gains
It gained 3x on heavy volume
It rallied 3x in a week
这类突破平均上涨５％
资金费率高时下跌了3%
该交易亏损1.05倍止损距离
收益率达到百分之五
上次盈利三成
""".splitlines()


def named(text):
    return [
        what.partition(",")[0] for what in forbidden(text, Masker("NEARUSDT", ["SOLUSDT"], {}, 0))
    ]


def test_levels_of_the_briefs_measures_times_and_counts_are_allowed():
    assert [text for text in SOUND if named(text)] == []


@pytest.mark.parametrize(
    ("what", "texts"), [("a coin", COINS), ("a price", PRICES), ("a return", RETURNS)]
)
def test_a_coin_a_price_or_a_return_is_refused_even_beside_a_measure(what, texts):
    assert [text for text in texts if what not in named(text)] == []
