"""What well-known coins are called. Briefs are masked by this, and their text is hashed."""

from collections.abc import Mapping

_COIN_NAMES = """
BTC: bitcoin, xbt, wbtc, cbbtc, 比特币, 比特幣, 大饼, 大餅
ETH: ethereum, ether, weth, steth, wsteth, 以太坊, 以太币, 以太幣, 以太
BNB: binance coin, 币安币, 幣安幣
SOL: solana, 索拉纳, 索拉納
XRP: ripple, 瑞波币, 瑞波幣, 瑞波
DOGE: dogecoin, 狗狗币, 狗狗幣
ADA: cardano, 艾达币, 艾達幣, 卡尔达诺
TRX: tron, 波场, 波場
AVAX: avalanche, 雪崩协议, 雪崩協議, 雪崩币, 雪崩链
SHIB: shiba inu, shiba, shibarium, 柴犬币, 柴犬幣
DOT: polkadot, 波卡
LINK: chainlink
TON: toncoin
BCH: bitcoin cash, 比特币现金, 比特幣現金, 比特现金
BSV: bitcoin sv
ETC: ethereum classic, 以太经典, 以太經典, 以太坊经典
LTC: litecoin, 莱特币, 萊特幣
UNI: uniswap
NEAR: near protocol
APT: aptos
ARB: arbitrum
OP: optimism
ATOM: cosmos, 阿童木
FET: fetch.ai, artificial superintelligence alliance
INJ: injective
TIA: celestia
ORDI: ordinals
PEPE: pepecoin, 佩佩币, 佩佩幣, 佩佩蛙
POL: polygon, matic, 马蹄链
XLM: stellar, 恒星币, 恆星幣
XMR: monero, 门罗币, 門羅幣
ZEC: zcash, 大零币
FIL: filecoin, 文件币
ICP: internet computer
HBAR: hedera
ALGO: algorand
VET: vechain, 唯链
EOS: 柚子币
XTZ: tezos
MKR: makerdao
LDO: lido
CRV: curve finance, curve dao
WLD: worldcoin, 世界币
WIF: dogwifhat
ENA: ethena
HYPE: hyperliquid
TAO: bittensor
KAS: kaspa
FTM: fantom
RUNE: thorchain
LUNA: terra
CAKE: pancakeswap
JUP: jupiter
AXS: axie infinity
MANA: decentraland
RON: ronin
COMP: compound finance
SNX: synthetix
STX: stacks
IMX: immutable
STRK: starknet
ZK: zksync
ZRO: layerzero
EIGEN: eigenlayer
BERA: berachain
MNT: mantle
APE: apecoin
RAY: raydium
PENGU: pudgy penguins
AAVE:
SUI:
SEI:
BONK:
FLOKI:
USDT: tether, 泰达币, 泰達幣
USDC: usd coin
DAI:
USDE:
FDUSD:
TUSD: trueusd
BUSD:
UST: terrausd
"""
NAMES: Mapping[str, tuple[str, ...]] = {
    ticker: tuple(filter(None, map(str.strip, names.split(","))))
    for ticker, names in (line.split(":") for line in _COIN_NAMES.strip().splitlines())
}
"""The other names of each well-known ticker."""

STABLECOINS = frozenset({"USDT", "USDC", "DAI", "USDE", "FDUSD", "TUSD", "BUSD", "UST"})

_WORDS = """
A I near link dot ton etc vet hype cake algo optimism stellar avalanche ripple one gas sand flow
mask ray ape move trump people not act the sun high key hot win safe super bond band bank
home open alpha auction beam big blur cat chess combo cookie core cyber dash dog dusk epic form fun
hook io ip layer lever magic me meme omni order pixel portal prompt pump quick rare real red render
rose sign spell story swell time token turbo usual vine virtual waves white zero
ron comp stacks immutable mantle
"""
ORDINARY_WORDS = frozenset(_WORDS.split())
"""Tickers and names that are plain English too. Spelt as here, they are mostly left alone."""

_ACRONYMS = """
AI API ATH ATR CEO CEST CET CFTC CPI DAO DEFI DEX DOJ DXY ECB EDT EMA EST ETF EU FBI FED FOMC GDP
GMT ICO ID IPO MACD NFT OI PCE PMI POW PPI RSI RWA SEC SMA TV TVL UK US USD UTC VIX VWAP
"""
ACRONYMS = frozenset(_ACRONYMS.split())
"""What a text seldom means as a ticker, even in capitals."""

_TELLTALES = """
dencun, pectra, fusaka, shapella, proto-danksharding, vitalik, buterin, consensys, lubin, soneium,
rocket pool, renzo, beacon chain, grayscale, satoshi, nakamoto, saylor, microstrategy, mt. gox,
mt gox, craig wright, bukele, el salvador, lightning network, taproot, runes, brc-20, erc-20,
anatoly, yakovenko, firedancer, jito, pump.fun, pyth, garlinghouse, deaton, alderoty, hoskinson,
chang hard fork, justin sun, sunpump, shytoshi, kusama, musk, nazarov, ccip, charlie lee, mweb,
roger ver, hayden adams, kulechov, gho, mysten, superchain, offchain labs, ava labs, gun sirer,
polosukhin, singularitynet, ocean protocol, agglayer, nailwal, cronje, egorov, do kwon, terraform,
durov, notcoin, dfinity, starkware, sky mavis, sam altman, changpeng, bankman-fried, alameda,
celsius, multichain, wormhole, ondo, arweave, chiliz, cronos, osmosis, arkham, pendle, ether.fi,
cathie wood, solayer, evmos
"""
TELLTALES = tuple(name.strip() for name in _TELLTALES.split(","))
"""Upgrades, people, funds and projects by which a reader would know the coin or the year."""
