# yaml-language-server: $schema=kestrel.schema.json
#
# Kestrel's most common settings, read at start. docs/reference/settings.md has them all.
# The environment overrides any of them: KESTREL_ADVISOR__MODEL sets `model` under `advisor`.
#
# No secret may be in this file. Give these in the environment or as systemd credentials:
#   KESTREL_EXCHANGE__API_KEY, KESTREL_EXCHANGE__SECRET, KESTREL_EXCHANGE__PASSWORD (OKX only)
#   KESTREL_ADVISOR__API_KEY, KESTREL_MQTT__PASSWORD, KESTREL_WEBHOOK__SECRET
#   KESTREL_ALERTS__URLS (Apprise: Telegram, Discord, e-mail), KESTREL_ALERTS__HEARTBEAT_URL

# paper is a dry run: no key, no order. testnet is the exchange's demo. live is real money.
# A home serves one mode: for another, make a new home with `kestrel init DIR --from HOME --mode MODE`.
mode: paper

exchange:
  id: binanceusdm        # or bybit, or okx
  timeframe: 15m         # a cycle runs at each close of these candles
  sub_account: false     # confirms that the key is a sub-account's; live mode on Binance needs it

universe:
  symbols: []            # a fixed list, such as [BTCUSDT, ETHUSDT]; empty takes the busiest ...
  top: 30                # ... this many contracts

paper:
  balance: 10000         # USDT to start with, in a dry run, a backtest and the demo

advisor:
  provider: rubric       # no model: rules/rubric.yaml applied in code. Or who serves your model:
                         # openai, anthropic, gemini, deepseek, qwen, groq, xai, openrouter or ollama
  # model: your-model
  language: en           # of the reasons: en or zh
  samples: 5             # separate calls for one ruling
  budget:                # for each UTC day; at the limit, entries stop and positions are still managed
    calls: 1500
    tokens: 3000000

# reader: {provider: ollama, model: your-model}   # reads the news; left out, the advisor's model does

# shadows:               # asked and scored, never obeyed: see docs/guide/model.md
#   big: {provider: ollama, model: another-model}

# What the advisor reads besides candles: see docs/reference/context.md.
# Each source is off until it is named.
# These addresses are suggestions, and none has been tried. Read each provider's terms.
# context:
#   positioning: true    # long/short ratios, open interest and taker flow, from the exchange
#   stablecoin_supply: https://stablecoins.llama.fi/stablecoincharts/all
#   fear_greed: https://api.alternative.me/fng/?limit=2
#   events: events.csv   # your own list of scheduled events: time,name
#   news:
#     coindesk: https://www.coindesk.com/arc/outboundfeeds/rss
#     cointelegraph: https://cointelegraph.com/rss
#     blockbeats: {url: "https://api.theblockbeats.news/v2/rss/newsflash", language: cn}
#     panews: https://www.panewslab.com/rss.xml
#     binance: https://www.binance.com/bapi/composite/v1/public/cms/article/list/query?type=1&pageNo=1&pageSize=20
#     bybit: https://api.bybit.com/v5/announcements/index?locale=en-US
#     okx: https://www.okx.com/api/v5/support/announcements

lessons:
  enabled: true          # they need a model, and spend the advisor's budget

feed:
  host: 127.0.0.1        # where `kestrel feed` serves the public log
  port: 8720
  # delay: 48h           # unset, live records wait for the longest holding time, and others not at all

console:
  port: 8750             # where `kestrel console` serves your private page, on 127.0.0.1

# stamps:                # proof of when each record was written: see docs/guide/publish.md
#   url: https://freetsa.org/tsr
#   root: freetsa.pem    # the authority's root certificate, saved in this folder

# webhook:               # takes your own strategy's signals: see docs/guide/tradingview.md
#   port: 8740           # on 127.0.0.1. It needs KESTREL_WEBHOOK__SECRET

# telegram:              # commands from your phone: see docs/guide/steering.md
#   chat: 123456789      # it needs KESTREL_TELEGRAM__TOKEN
#   users: [123456789]

# mqtt:
#   host: broker.example.org
#   username: kestrel
