# yaml-language-server: $schema=schemas/rubric.schema.json
# The rubric: what is read in a brief, by whom, and what each reading is worth.
# Arithmetic is the code's and meaning is the model's. A model is never shown the points.
# After an edit, live mode needs `kestrel advisor audit` again.
#
# by           code: code takes it, and a veto spares the call. model: the advisor is asked.
#              Left out, it is code for a number and model for news and notes
# fact         what the reading rests on. While that is unknown, one that can veto blocks the setup
# optional     true: trade while its fact is unknown, though the reading could have vetoed
# directional  true: the fact is mirrored for a short, so that higher means with the trade
# question     what the reading answers
# values       from most to least favourable; the first whose bound holds is the reading
#   at_least, at_most  the bound; the last value has none and takes the rest
#   when               words for the model in place of the bound
#   points             summed over the readings, they cap the model's score delta
#   veto               true: a setup with this value is never traded, whatever the ruling
#   says               how the rubric provider words it, in English and Chinese; never sent to a model
#
# Keep the words of risk_lexicon.yaml out of names, `question` and `when`: the model's reason has to
# stay unguarded for F-072 to read it. The bounds are textbook settings, not fitted to any data.

# Shown for the model to weigh, besides the facts that readings rest on. Add your own by name.
facts: [leader_move, leader_trend, breadth, relative_strength, fear_greed, top_trader_ratio, long_short_ratio, taker_flow]

# A mirrored signal runs against the trend that scored it, so the trend would veto the experiment.
counter_signal:
  without: [trend]

# One playbook or outside strategy can have readings of its own, or go without some:
# playbooks:
#   exhaustion_reversal:
#     without: [trend]

readings:
  trend:
    by: code
    fact: trend_4h
    question: Does the 4-hour trend move with the trade?
    values:
      - {value: aligned, at_least: 1, points: 3, says: {en: the 4-hour trend is behind it, zh: 四小时趋势同向}}
      - {value: flat, at_least: -1, points: -2, says: {en: the 4-hour trend is questionable, zh: 四小时趋势存疑}}
      - {value: opposed, at_least: -3.5, points: -6, says: {en: going against the 4-hour trend is a risk, zh: 逆四小时趋势有风险}}
      - {value: overwhelming, points: -8, veto: true, says: {en: it fights the 4-hour trend, zh: 逆四小时趋势}}

  stablecoins:       # needs `context.stablecoin_supply` in the settings
    by: code
    fact: stablecoin_change
    directional: true
    question: Does the week's change in stablecoin supply, in percent, go the trade's way?
    values:
      - {value: with, at_least: 0.25, points: 2, says: {en: stablecoin supply is moving its way, zh: 稳定币供应变化同向}}
      - {value: level, at_least: -0.25, points: 0}
      - {value: against, points: -1, says: {en: stablecoin supply is moving the other way, zh: 稳定币供应变化反向}}

  large_traders:     # needs `context.positioning`
    by: code
    fact: top_trader_change
    directional: true
    question: Does the day's change in large traders' long/short ratio, in percent, go the trade's way?
    values:
      - {value: with, at_least: 3, points: 2, says: {en: large traders are joining this side, zh: 大户正在同向加仓}}
      - {value: level, at_least: -3, points: 0}
      - {value: against, points: -2, says: {en: large traders are leaving this side, zh: 大户正在转向另一边}}

  extension:
    by: code
    fact: extension
    question: How far has price already run in the trade's direction?
    values:
      - {value: behind, at_most: -2, points: 2, says: {en: price is well behind its mean, zh: 价格明显落后于均线}}
      - {value: fresh, at_most: 2, points: 2, says: {en: price is still near its mean, zh: 价格仍贴近均线}}
      - {value: extended, at_most: 3, points: -1, says: {en: "price looks {overdone}", zh: "短线{overdone}"}}
      - {value: stretched, points: -8, veto: true, says: {en: the move has run too far to join, zh: 行情已走得太远}}

  participation:
    by: code
    fact: volume_ratio
    question: Does volume back the signal?
    values:
      - {value: strong, at_least: 2, points: 3, says: {en: volume is strong, zh: 成交量充足}}
      - {value: ordinary, at_least: 0.8, points: 0, says: {en: volume is ordinary, zh: 成交量一般}}
      - {value: thin, points: -4, says: {en: light volume calls for caution, zh: 量能偏弱，需谨慎}}

  crowding:
    by: code
    fact: funding
    question: Is the trade's side paying heavily to hold its positions?
    values:
      - {value: clear, at_most: 0.015, points: 1, says: {en: funding is mild, zh: 资金费率温和}}
      - {value: leaning, at_most: 0.05, points: -2, says: {en: funding is overheated, zh: 资金费率过热}}
      - {value: crowded, points: -8, veto: true, says: {en: this side is badly crowded, zh: 该方向过度拥挤}}

  volatility:
    by: code
    fact: volatility
    question: How large are the swings against their usual size?
    values:
      - {value: calm, at_most: 1.2, points: 1, says: {en: swings are of their usual size, zh: 波动正常}}
      - {value: lively, at_most: 1.8, points: -2, says: {en: wider swings add risk, zh: 波动加大，风险上升}}
      - {value: wild, points: -8, veto: true, says: {en: swings are wild, zh: 波动剧烈}}

  cascade:
    by: code
    fact: cascade
    question: Is a liquidation cascade under way, in either direction?
    values:
      - {value: none, at_most: 0, points: 0}
      - {value: running, points: -20, veto: true, says: {en: a liquidation cascade is under way, zh: 正在发生连环爆仓}}

  calendar:          # needs `context.events`
    by: code
    fact: hours_to_event
    question: Is a scheduled event about to move the market?
    values:
      - {value: clear, at_least: 2, points: 0}
      - {value: imminent, points: -3, says: {en: a scheduled event calls for caution, zh: 重要事件临近，需谨慎}}

  # Needs a reader. It counts the coin's events that are good for the trade, less those that are bad.
  # A hack, delisting or depeg of the coin makes it -100 on either side, and a PROCEED is escalated.
  news:
    by: code
    fact: news
    question: Does the coin's own news go the trade's way?
    values:
      - {value: supportive, at_least: 1, points: 2, says: {en: the news is behind it, zh: 消息面同向}}
      - {value: balanced, at_least: 0, points: 0}
      - {value: adverse, at_least: -99, points: -6, says: {en: the news runs against it, zh: 消息面反向}}
      - {value: alarming, points: -10, says: {en: "the coin was hacked, delisted or depegged", zh: 该币被盗、下架或脱锚}}

  # Only a model can read a note, so the rubric provider leaves this out.
  context:
    by: model
    fact: notes
    question: What do the Note lines (not the News) mean for a trade in this direction?
    values:
      - {value: supportive, when: they favour the trade, points: 2}
      - {value: neutral, when: "they make little difference to it, as with adverts, chatter, or what is slight or stale", points: 0}
      - {value: adverse, when: "they are reason enough not to take it, or tell of a hack, delisting or depeg of the coin, for a short too", points: -10, veto: true}
