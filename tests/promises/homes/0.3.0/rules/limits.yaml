# yaml-language-server: $schema=schemas/limits.schema.json
# Hard limits. The model never sees them, and nothing that it says can lift one.
# The name in brackets is what the journal records when that limit blocks a setup.

# Size. The quantity comes from the risk, is capped by the rest, and only then shrunk by F-072.
risk_per_trade_pct: 0.5        # share of equity lost at the stop-loss; a strategy may ask for less
max_total_risk_pct: 2          # the same, over all open positions [total_risk]
max_gross_exposure: 2          # all positions' notional, in times equity [gross_exposure]
max_net_exposure: 1.5          # longs less shorts or the reverse, in times equity [net_exposure]
max_symbol_exposure: 0.5       # one position's notional, in times equity [symbol_exposure]
leverage: 3                    # the highest isolated leverage; a wide stop-loss gets less [margin]
min_liquidation_distance: 2    # liquidation must be this many stop-loss distances away [liquidation]

# Positions. There is never more than one a symbol [symbol_held].
max_positions: 5               # open at once [max_positions]
max_positions_per_side: 3      # longs, or shorts [max_positions_per_side]
max_holding_hours: 48          # then it is closed at market, unless its strategy has its own exits or limit

# Losses. Fees, funding and open losses count; deposits and withdrawals do not.
max_daily_loss_pct: 2          # no entries for the rest of the UTC day [daily_loss]
max_drawdown_pct: 10           # no entries until `kestrel resume` [drawdown]
# resume_after_hours: 24       # or until this long has passed; in a backtest too

# Costs.
fee_pct: 0.05                  # your taker fee, each way
max_cost_ratio: 0.15           # both fees and the spread, as a share of the planned risk [costs]
max_spread_pct: 0.1            # between bid and ask [spread]

# Timing.
max_entry_drift: 0.25          # the move since the signal, either way, in stop-loss distances [entry_drift]
max_data_age_seconds: 300      # since the signal's close, and since the quote [stale_data]
refusal_cooldown_minutes: 60   # a refused symbol and side is not asked about again [refusal_cooldown]
loss_cooldown_minutes: 120     # no entry on a symbol after a loss, but a strategy may reverse [loss_cooldown]
block_cascade_chasing: true    # no entry in the direction of a liquidation cascade [cascade]
max_rulings_per_cycle: 6       # the advisor is asked about this many setups a close [cycle_cap]
