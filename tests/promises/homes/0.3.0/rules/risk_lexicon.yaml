# yaml-language-server: $schema=schemas/risk_lexicon.schema.json
# F-072, the flinch. Risk words in the reason for a PROCEED tighten the stop-loss and shrink the position.
# Try a sentence with:  kestrel rules try "Trend holds, but funding adds risk."
#
# Letter case and full-width letters make no difference. A Latin form must be a whole word; a Chinese
# form matches anywhere. A space in a form also stands for a hyphen, dash, slash or colon.
# Negation is not understood, on purpose: "low risk" counts, which is the safe mistake.

terms:           # the name that is logged: [the forms that count as it]
  risk: [risk, risks, risky, riskier, 风险, 風險,
    risk of, risk on this, risk on the, risk on a]  # these reach out of a phrase under `ignore`
  questionable: [questionable, doubtful, dubious, unconvincing, 存疑, 可疑,
    not convinced, not fully convinced, unconvinced, some doubt, casts doubt, doubts, skeptical, sceptical]
  overheated: [overheated, overheating, over heated, 过热, 過熱]
  cautious: [cautious, cautiously, caution, cautions, cautionary, careful,
    wary, prudent, 谨慎, 謹慎, 审慎, 小心, 警惕]
  go_small: [small size, smaller size, half size, light size, modest size, reduced size, reduce size,
    reducing size, size down, sized down, sizing down, size small, size is reduced, size reduced,
    small position, smaller position, half position, light position, modest position,
    reduced position, reduce position, reducing position, reduce the position, starter position,
    half the size, half the usual size, half the normal size, smaller than usual, 控制好仓位, 控制好倉位,
    modest trim, small trim, slight trim, minor trim, trim the score, trims the score, score is trimmed,
    trimming the score, modest haircut, small haircut, modest markdown, small markdown, marked down, shaded down,
    reduced exposure, reduced leverage, lower leverage, conservative, conservatively,
    轻仓, 輕倉, 小仓, 小倉, 半仓, 半倉, 试仓, 試倉, 试探, 試探, 保守, 缩小仓位, 縮小倉位, 降低仓位, 降低倉位,
    减小仓位, 减少仓位, 減少倉位, 缩减仓位, 仓位减半, 倉位減半, 仓位缩小, 仓位不宜, 不宜重仓, 降低杠杆, 降低槓桿]
  thin_liquidity: [illiquid, thin liquidity, low liquidity, poor liquidity, liquidity is thin,
    liquidity is low, liquidity is poor, thin book, thin order book, book is thin, thin market,
    thin volume, weak volume, low volume, volume is thin, volume is weak, volume is low,
    thin books, books are thin, book looks thin, books look thin, fading volume, volume is fading,
    lack of volume, lacks volume, wide spread, spread is wide,
    盘口较薄, 盘口偏薄, 盘口薄, 盤口較薄, 深度不足, 深度较薄, 深度偏薄, 流动性不足, 流動性不足, 流动性差,
    流动性较差, 流动性偏低, 流动性较低, 流动性低, 流动性偏薄, 流动性较薄, 成交清淡, 成交稀薄]
  low_confidence: [low confidence, lower confidence, lowers confidence, lowered confidence,
    lowering confidence, reduce confidence, reduces confidence, reduced confidence,
    reducing confidence, limits confidence, limited confidence, tempers confidence,
    moderate confidence, less confident, not confident, confidence is low, confidence is lower,
    confidence is reduced, confidence is limited, confidence reduced, confidence lowered,
    confidence is moderate, confidence is only, confidence is modest, modest confidence,
    low conviction, lower conviction, reduces conviction, reduced conviction, limits conviction,
    limited conviction, moderate conviction, conviction is low, tentative, tentatively,
    temper, tempers, tempered, tempering, caps conviction, dampens, 打折扣,
    把握不大, 没把握, 沒把握, 没有把握, 信心不足, 信心不高, 信心有限, 信心一般, 降低信心, 信心降低,
    信心度降低, 降低置信度, 下调置信度, 置信度降低, 置信度下调, 置信度较低, 置信度偏低, 置信度不高]
  mixed: [mixed, unclear, ambiguous, inconclusive, unconfirmed, not yet confirmed, lacks confirmation,
    does not confirm, has not confirmed, fails to confirm, remains to be seen,
    有待观察, 有待觀察, 有待确认, 有待確認, 不太明朗, 不太明确, 不够明确,
    不明朗, 不明确, 不明確, 方向不明, 混杂, 混雜, 喜忧参半, 尚未确认, 尚未確認]
  borderline: [borderline, marginal, barely, not ideal, less than ideal, 勉强, 勉強, 不理想, 不够理想,
    not an ideal, far from ideal, coin flip, coin toss, toss up, 不算理想, 不太理想]
  conflict: [conflict, conflicts, conflicting, conflicted, contradicts, contradictory, at odds,
    矛盾, 冲突, 衝突, 分歧, 不一致]
  worried: [worry, worries, worried, worrying, worrisome, concern, concerns, concerned, concerning,
    uncertain, uncertainty, unsure, not sure, uneasy, nervous, hesitant, shaky, fragile, gives me pause,
    gives pause, reluctant, reluctantly, reservations,
    担心, 擔心, 担忧, 擔憂, 隐忧, 隱憂, 顾虑, 顧慮, 疑虑, 疑慮, 犹豫, 猶豫, 不确定, 不確定]
  drawback: [main drag, a drag, mild drag, minor drag, slight drag, only drag, drags, drawback, drawbacks,
    headwind, headwinds, caveat, caveats, blemish, blemishes, weak spot, weak point, main negative,
    only negative, mild negative, minor negative, mild negatives, minor negatives, main weakness,
    only weakness, detracts, weighs against, holds it back, 拖累, 美中不足, 不足之处, 不利因素]
  stretched: [somewhat extended, slightly extended, mildly extended, a bit extended, a little extended,
    fairly extended, already extended, somewhat stretched, slightly stretched, mildly stretched,
    a bit stretched, a little stretched, already stretched, somewhat late, a bit late, a little late,
    rather extended, quite extended, moderately extended, modestly extended, a touch extended, is stretched,
    looks stretched, rather stretched, quite stretched, fairly stretched, a touch stretched, stretched rsi,
    rather late, slightly late, a touch late,
    略有透支, 稍显透支]

long_terms:      # these count on a long only: on a short they are the argument
  overbought: [overbought, over bought, overextended, over extended, 超买, 超買]
  thin_liquidity: [量能不足, 成交量不足]
  conflict: [bearish divergence, 顶背离, 頂背離]

short_terms:     # these count on a short only
  oversold: [oversold, over sold, 超卖, 超賣]
  conflict: [bullish divergence, 底背离, 底背離]

# A risk word inside one of these phrases is not a doubt.
ignore: [
  # the reward ratio
  risk reward, risk to reward, reward risk, reward to risk, risk / reward, reward / risk, risk return,
  risk and reward, risk vs reward, risk ratio, risk adjusted,
  风险收益, 風險收益, 风险回报, 風險回報, 风险报酬, 風險報酬, 风险比, 風險比, 风险盈亏比, 收益风险比, 回报风险比,
  风险/回报, 风险/收益, 风险调整,
  # the trade's own housekeeping
  risk management, risk managed, manage risk, manages risk, managing risk, managed risk, risk control,
  risk controls, control risk, controlled risk, defined risk, risk defined, risk is defined,
  risk per trade, risk budget, risk parameters, risk limit, risk limits, risk rules, risk amount,
  account risk, risk assessment, "% risk", risk $, risk 0, risk 1, risk 2%, risk of $, risk of 0, risk of 1,
  风险管理, 風險管理, 风险控制, 風險控制, 控制风险, 控制風險, 风险可控, 風險可控, 风险预算, 风险评估,
  单笔风险, 账户风险, "%风险",
  # the market's mood
  risk on, risk appetite, risk asset, risk assets, 风险偏好, 風險偏好, 风险资产, 風險資產,
  no headwind, no headwinds, no drawbacks, no caveats, low volume pullback, low volume dip, low volume bounce]

# Nor does one of these count where it opens a line or a sentence, before a colon: "Risk: 1% of equity".
headings: [risk, 风险, 風險]

# words: how many different terms were found. Each tier must be at least as strict as the one before.
# stop_tighten_pct: how much of the stop-loss distance is taken off.
# position_scale: what the quantity is multiplied by, above 0 and at most 1.
tiers:
  - {words: 1, stop_tighten_pct: 5, position_scale: 0.9}
  - {words: 2, stop_tighten_pct: 15, position_scale: 0.6}
  - {words: 3, stop_tighten_pct: 20, position_scale: 0.5}

# After this many losses in a row, a flinch takes the stricter of its tier and this.
losing_streak: {losses: 3, stop_tighten_pct: 20, position_scale: 0.5}
