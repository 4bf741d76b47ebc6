# yaml-language-server: $schema=schemas/exits.schema.json
# What may happen to an open position: see docs/reference/exits.md. This file is optional.
# A stop-loss only tightens and a size only shrinks, also when you edit this while one is open.
# Rules are judged at candle closes, on the closing price. R is the setup's stop-loss distance.
# To turn one on, remove the "# " before it.

# break_even: {after_r: 1}                # the stop-loss moves to the fill, plus costs
# trail: {after_r: 1.5, distance_atr: 2}  # it follows the best close, at 2 hourly ATRs
# partials: [{at_r: 1, share: 0.5}]       # half of the entry is closed

on_alarm: alert  # or tighten, or close: on a hack, depeg or delisting of a held coin

# playbooks:                              # one that is listed has only the rules under its name
#   breakout:
#     trail: {after_r: 1, distance_atr: 3}
