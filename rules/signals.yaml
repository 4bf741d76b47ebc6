# yaml-language-server: $schema=schemas/signals.schema.json
# The outside strategies whose signals are accepted: see docs/signals.md. This file is optional.
# A signal never names a size, and meets the same advisor, rules and limits as any setup.
# To accept one, remove the first "# " of each line below. Every key shows its default.

# strategies:
#   my_strategy:              # what its signals give as `strategy`; the public log shows this name
#     stop_atr: 2             # where a signal names no stop-loss: its distance, in hourly ATRs
#     reward_ratio: 2         # where it names no take-profit: its distance, in stop-loss distances
#     score: 80               # where it names no score
#     min_stop_pct: 0.1       # the nearest stop-loss that a signal may ask for, in % of the price
#     max_stop_pct: 15        # the furthest
#     max_age_seconds: 120    # an older entry is refused
#     max_per_hour: 120       # signals in any hour, over all symbols
#     counter_signal: false   # true trades the mirror image; beside adds it, as my_strategy_counter
