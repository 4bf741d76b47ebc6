# yaml-language-server: $schema=schemas/risk_lexicon.schema.json
# F-072, the flinch. Risk words in the reason for a PROCEED tighten the stop-loss and shrink the position.
# Try a sentence with:  kestrel rules try "Trend holds, but funding adds risk."
#
# Letter case and full-width letters make no difference. A Latin form must be a whole word; a Chinese
# form matches anywhere. A space in a form also stands for a hyphen, dash, slash or colon.
# Negation is not understood, on purpose: "low risk" counts, which is the safe mistake.

terms:           # the name that is logged: [the forms that count as it]
  risk: [risk, risks, risky, riskier, 风险, 風險]
  questionable: [questionable, 存疑, 可疑]
  overbought: [overbought, over bought, 超买, 超買]
  overheated: [overheated, overheating, over heated, 过热, 過熱]
  cautious: [cautious, cautiously, caution, 谨慎, 謹慎]

short_terms:     # these count on a short only
  oversold: [oversold, over sold, 超卖, 超賣]

# A risk word inside one of these phrases is not a doubt.
ignore: [risk reward, risk to reward, reward risk, reward to risk, 风险收益比, 风险回报比, 風險收益比, 風險回報比]

# words: how many different terms were found. Each tier must be at least as strict as the one before.
# stop_tighten_pct: how much of the stop-loss distance is taken off.
# position_scale: what the quantity is multiplied by, above 0 and at most 1.
tiers:
  - {words: 1, stop_tighten_pct: 5, position_scale: 0.9}
  - {words: 2, stop_tighten_pct: 15, position_scale: 0.6}
  - {words: 3, stop_tighten_pct: 20, position_scale: 0.5}

# After this many losses in a row, a flinch takes the stricter of its tier and this.
losing_streak: {losses: 3, stop_tighten_pct: 20, position_scale: 0.5}
