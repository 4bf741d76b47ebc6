# yaml-language-server: $schema=schemas/rubric.schema.json
# The rubric: what the advisor reads in a brief, and what each reading is worth.
# A model is shown the questions and thresholds, but never the points. With `advisor.provider: rubric`
# the same thresholds are applied in code. After an edit, live mode needs `kestrel advisor audit` again.
#
# fact      the line of the brief that the reading rests on; where it is absent, the reading is left out
# question  what the model is asked
# values    from most to least favourable; the first whose bound holds is the reading
#   at_least, at_most  the bound; the last value has none and takes the rest
#   when               words for the model in place of the bound
#   points             summed over the readings, they cap the model's score delta
#   veto               true: a setup with this value should not be taken
#   says               how the rubric provider words it, in English and Chinese; never sent to a model
#
# Keep the words of risk_lexicon.yaml out of `question`, `value` and `when`: the model's reason has to
# stay unguarded for F-072 to read it.

readings:
  trend:
    fact: trend_4h
    question: Does the 4-hour trend move with the trade?
    values:
      - {value: aligned, at_least: 1, points: 3, says: {en: the 4-hour trend is behind it, zh: 四小时趋势同向}}
      - {value: mixed, at_least: -1, points: -2, says: {en: the 4-hour trend is questionable, zh: 四小时趋势存疑}}
      - {value: opposed, points: -8, veto: true, says: {en: it fights the 4-hour trend, zh: 逆四小时趋势}}

  extension:
    fact: extension
    question: How far has price already run in the trade's direction?
    values:
      - {value: fresh, at_most: 2, points: 2, says: {en: price is still near its mean, zh: 价格仍贴近均线}}
      - {value: extended, at_most: 3, points: -1, says: {en: "price looks {overdone}", zh: "短线{overdone}"}}
      - {value: stretched, points: -8, veto: true, says: {en: the move has run too far to join, zh: 行情已走得太远}}

  participation:
    fact: volume_ratio
    question: Does volume back the signal?
    values:
      - {value: strong, at_least: 2, points: 3, says: {en: volume is strong, zh: 成交量充足}}
      - {value: ordinary, at_least: 0.8, points: 0, says: {en: volume is ordinary, zh: 成交量一般}}
      - {value: thin, points: -4, says: {en: thin volume calls for caution, zh: 成交清淡，需谨慎}}

  crowding:
    fact: funding
    question: Is the trade's side paying heavily to hold its positions?
    values:
      - {value: clear, at_most: 0.015, points: 1, says: {en: funding is mild, zh: 资金费率温和}}
      - {value: leaning, at_most: 0.05, points: -2, says: {en: funding is overheated, zh: 资金费率过热}}
      - {value: crowded, points: -8, veto: true, says: {en: this side is badly crowded, zh: 该方向过度拥挤}}

  volatility:
    fact: volatility
    question: How large are the swings against their usual size?
    values:
      - {value: calm, at_most: 1.2, points: 1, says: {en: swings are of their usual size, zh: 波动正常}}
      - {value: lively, at_most: 1.8, points: -2, says: {en: wider swings add risk, zh: 波动加大，风险上升}}
      - {value: wild, points: -8, veto: true, says: {en: swings are wild, zh: 波动剧烈}}

  cascade:
    fact: cascade
    question: Is a liquidation cascade under way, in either direction?
    values:
      - {value: none, at_most: 0, when: the brief reports none, points: 0}
      - {value: running, when: the brief reports one, points: -20, veto: true, says: {en: a liquidation cascade is under way, zh: 正在发生连环爆仓}}

  context:           # only a model can read notes, so the rubric provider leaves this one out
    fact: notes
    question: What do the notes mean for a trade in this direction?
    values:
      - {value: supportive, when: they favour the trade, points: 2}
      - {value: neutral, when: they make no difference to it, points: 0}
      - {value: adverse, when: they count against it, points: -10, veto: true}
