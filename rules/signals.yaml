# yaml-language-server: $schema=schemas/signals.schema.json
# The outside strategies whose signals are accepted: see docs/reference/signals.md.
# This file is optional.
# A signal never names a size, and meets the same advisor, rules and limits as any setup.
# To accept one, remove the first "# " of each line below. A strategy must name its stop-loss and its
# take-profit: docs/reference/playbooks.md has every key of a plan.
# The other keys show their defaults.

# strategies:
#   my_strategy:              # what its signals give as `strategy`; the public log shows this name
#     stop_pct: 10            # or stop_atr: 2, or `stop: signal` where each signal carries one
#     target: none            # it sends its own closes; or target_pct, reward_ratio, roi or `signal`
#     score: 90               # where a signal names no score
#     min_stop_pct: 0.1       # the nearest stop-loss that a signal may ask for, in % of the price
#     max_stop_pct: 50        # the furthest
#     max_age_seconds: 120    # an older entry is refused
#     max_per_hour: 120       # signals in any hour, over all symbols
#     counter_signal: false   # true trades the mirror image; beside adds it, as my_strategy_counter
