# yaml-language-server: $schema=schemas/playbooks.schema.json

# Your own playbooks, as expressions: docs/reference/playbooks.md has the language, and
# docs/guide/examples.md has sixteen well-known strategies.
# Write yours under `custom:`. To use one of these, remove the `# ` before that and its lines.
# They show the syntax, and none has shown an edge.
# See where one fires with `kestrel rules try --playbook NAME --data DIR`.
#
# custom:
#   ema_cross:                 # a fast mean crosses a slow one, on 4-hour candles
#     timeframe: 4h            # the exchange's timeframe by default; or a multiple of it, up to 1d
#     params: {fast: 9, slow: 21}  # named numbers, which a sweep can vary
#     long: crosses_above(ema(close, fast), ema(close, slow))
#     short: crosses_below(ema(close, fast), ema(close, slow))
#     stop_atr: 3              # in hourly ATRs, whatever the timeframe
#     reward_ratio: 2
#     score: 85                # out of 100; 90 by default
#
#   funding_squeeze:           # one side pays to hold its positions, and price breaks against it
#     timeframe: 1h
#     params: {bars: 12}       # funding is in percent for 8 hours, and longs pay a positive rate
#     long: funding < 0 and close > ago(highest(high, bars), 1)
#     short: funding > 0.03 and close < ago(lowest(low, bars), 1)
#     score: 75 + 5 * min(volume_ratio, 3)
#
#   band_bounce:               # a close back inside the Bollinger bands, in a market with no trend
#     timeframe: 1h
#     long: crosses_above(close, bb_lower(close, 20, 2)) and adx(14) < 20
#     short: crosses_below(close, bb_upper(close, 20, 2)) and adx(14) < 20
#     exit_long: close > bb_middle(close, 20)   # with exits of its own it has no take-profit,
#     exit_short: close < bb_middle(close, 20)  # and no time limit
#     stop_pct: 3
#     about: Fades a move outside the bands, back to their middle.

# These three are examples, and have shown no edge. They run only while the home has no playbook or
# strategy of its own, and never in live mode, unless you write `enabled: true`.

trend_pullback:          # a dip within a 4-hour trend that turns back
  enabled: true        # true runs it in any case; false turns it off
  long: true             # look for signals that point up
  short: true            # look for signals that point down
  counter_signal: false  # an experiment: true trades the mirror image, and beside trades both in turn
  stop_atr: 2            # stop-loss distance in hourly ATRs; if much less, fees outweigh the gain
  reward_ratio: 2        # take-profit distance, in stop-loss distances
  rsi: 40                # a long needs RSI to rise through this; a short, to fall through 100 less it

breakout:                # a close outside the recent range
  enabled: true        # the first six settings are as above
  long: true
  short: true
  counter_signal: false
  stop_atr: 2
  reward_ratio: 2
  range_bars: 20         # the range is that of this many candles

exhaustion_reversal:     # a stretched move that reverses
  enabled: true        # the first six settings are as above
  long: true
  short: true
  counter_signal: false
  stop_atr: 2
  reward_ratio: 1.5
  rsi: 30                # a long needs RSI to rise through this; a short, to fall through 100 less it

# How setups are scored. These are textbook settings, not fitted to any data.

min_score: 60      # setups that score less (out of 100) are not emitted
quiet_bars: 4      # a signal is new only after this many candles without it

indicators:
  atr_bars: 14              # length of the hourly and 4-hour average true range (ATR)
  rsi_bars: 14              # length of the RSI, in candles
  volume_bars: 20           # a candle's volume is compared with the mean of this many before it
  trend_bars: 50            # the trend is the distance from the hourly and 4-hour means this long
  extension_bars: 20        # extension is the distance from the hourly mean this long
  regime_bars: 24           # hours over which the efficiency ratio (net move / total movement) is taken
  trending_efficiency: 0.3  # from this efficiency up the regime is trending; under it, ranging
  volatile_ratio: 1.5       # the regime is volatile once the hourly ATR is this many times its mean
  cascade_atr: 3            # a liquidation cascade is an hour's move of this many hourly ATRs ...
  cascade_volume: 3         # ... on this many times the usual volume

weights:           # the most that each part adds to a score; they must add up to 100
  trend: 35        # the higher timeframes move with the trade
  regime: 20       # trending suits pullbacks and breakouts, ranging suits reversals
  volume: 25       # the signal candle has high volume
  signal: 15       # the candle closed strongly, at a good distance from the mean
  funding: 5       # the trade's side is not the one that pays funding

custom:
  channel:
    let: {bottom: "ago(lowest(low, 4), 1)"}
    short: close < bottom
    exit_short: close > ago(highest(high, 24), 1)
    stop_pct: 5
    roi: {0: 10, 600: 2}
    about: Sells a new low.
