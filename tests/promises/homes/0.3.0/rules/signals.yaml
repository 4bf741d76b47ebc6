strategies:
  mine: {stop_atr: 2, reward_ratio: 2}
  my_bot: {gate: observe, stop_pct: 10, target: none}
