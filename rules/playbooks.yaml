# yaml-language-server: $schema=schemas/playbooks.schema.json
# What the scanner looks for. These are textbook settings, not fitted to any data.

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

trend_pullback:          # a dip within a 4-hour trend that turns back
  enabled: true          # false turns the playbook off
  long: true             # look for signals that point up
  short: true            # look for signals that point down
  counter_signal: false  # true is an experiment: trade the mirror image, tagged so in the log
  stop_atr: 2            # stop-loss distance in hourly ATRs; if much less, fees outweigh the gain
  reward_ratio: 2        # take-profit distance, in stop-loss distances
  rsi: 40                # a long needs RSI to rise through this; a short, to fall through 100 less it

breakout:                # a close outside the recent range
  enabled: true          # the first six settings are as above
  long: true
  short: true
  counter_signal: false
  stop_atr: 2
  reward_ratio: 2
  range_bars: 20         # the range is that of this many candles

exhaustion_reversal:     # a stretched move that reverses
  enabled: true          # the first six settings are as above
  long: true
  short: true
  counter_signal: false
  stop_atr: 2
  reward_ratio: 1.5
  rsi: 30                # a long needs RSI to rise through this; a short, to fall through 100 less it
