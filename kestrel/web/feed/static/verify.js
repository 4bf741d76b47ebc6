// Checks the log with WebCrypto. It names the same fault as `kestrel log verify`, whose steps it
// follows: see publiclog/verify.py. What it remembers is replaced only after a pass.
"use strict";

const GENESIS = "0".repeat(64);
const CUT_NOTICE = "The log was cut here: its time stamps go on.";
const fromHex = (hex) => Uint8Array.from(hex.match(/\S\S/g), (pair) => parseInt(pair, 16));
const toHex = (bytes) => [...new Uint8Array(bytes)].map((n) => n.toString(16).padStart(2, "0")).join("");

class Unverifiable extends Error {}

// Windows PowerShell saves what it downloads as UTF-16.
async function* utf8Chunks(stream) {
  const reader = stream.getReader();
  let wide = null;
  for (let read; !(read = await reader.read()).done; ) {
    wide ??= read.value[0] === 0xff && read.value[1] === 0xfe && new TextDecoder("utf-16");
    yield wide ? new TextEncoder().encode(wide.decode(read.value, { stream: true })) : read.value;
  }
}

// Lines are split as bytes, so that one which is not UTF-8 spoils only its own record.
async function* readLines(stream) {
  let rest = new Uint8Array(0);
  let first = true;
  const line = (bytes, ended) => {
    const decoder = new TextDecoder("utf-8", { fatal: true, ignoreBOM: !first });
    first = false;
    let text;
    try {
      text = decoder.decode(bytes);
    } catch {
      return [{ record: null, ended }];
    }
    return /^[^\S\ufeff]*$/.test(text) ? [] : [{ record: parseRecord(text), ended, text }];
  };
  for await (const chunk of utf8Chunks(stream)) {
    const bytes = new Uint8Array(rest.length + chunk.length);
    bytes.set(rest);
    bytes.set(chunk, rest.length);
    let start = 0;
    for (let at = rest.length; at < bytes.length; at++) {
      if (bytes[at] !== 10 && bytes[at] !== 13 && at - start < 1 << 19) continue;
      yield* line(bytes.subarray(start, at), true);
      start = at + 1;
    }
    rest = bytes.subarray(start);
  }
  yield* line(rest, false);
}

function parseRecord(text) {
  try {
    const record = JSON.parse(text);
    // Parsers differ on which of two equal keys counts, so one of them could be a lie.
    const written = [...text.matchAll(/"(?:[^"\\]|\\.)*"\s*(:?)/g)].filter((match) => match[1]);
    const linked = typeof record.prev === "string" && typeof record.hash === "string";
    return linked && Number.isInteger(record.seq) && written.length === countKeys(record) ? record : null;
  } catch {
    return null;
  }
}

function countKeys(value) {
  if (value === null || typeof value !== "object") return 0;
  const own = Array.isArray(value) ? 0 : Object.keys(value).length;
  return Object.values(value).reduce((sum, part) => sum + countKeys(part), own);
}

// RFC 8785 is JavaScript's own JSON, with sorted keys. Null where a value has no such form.
function canonical(value) {
  if (typeof value === "string" && !value.isWellFormed()) return null;
  if (typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER) return null;
  if (value === null || typeof value !== "object") return JSON.stringify(value);
  const list = Array.isArray(value);
  const parts = list
    ? value.map((part) => [canonical(part)])
    : Object.keys(value).sort().map((name) => [canonical(name), canonical(value[name])]);
  if (parts.flat().includes(null)) return null;
  const inner = parts.map((part) => part.join(":")).join(",");
  return list ? `[${inner}]` : `{${inner}}`;
}

async function recordFlaw(record, key) {
  const { hash, sig, ...content } = record;
  const text = canonical(content);
  const digest = text && (await crypto.subtle.digest("SHA-256", new TextEncoder().encode(text)));
  if (!digest || toHex(digest) !== hash || sig === undefined) return "changed";
  if (sig === null) return record.mode !== "replay" || key ? "signature" : null;
  if (!key) return null;
  const shaped = typeof sig === "string" && /^(?:[ \t-\r]*[0-9a-f]{2}){64}[ \t-\r]*$/i.test(sig);
  return shaped && (await crypto.subtle.verify("Ed25519", key, fromHex(sig), digest)) ? null : "signature";
}

async function takes(chain, record) {
  const linked = record?.seq === chain.seq + 1 && record.prev === chain.hash;
  return linked && !(await recordFlaw(record, chain.key));
}

// What happened at `line`, where the chain's next record should have been.
async function diagnose(chain, { record, ended, text }, rest) {
  const seq = chain.seq + 1;
  if (text === CUT_NOTICE) return { kind: "cut", seq };
  const flaw = record && (await recordFlaw(record, chain.key));
  let after = (await rest.next()).value;
  if (record && !flaw && record.seq > seq) {
    while (after && !(await takes(chain, after.record))) after = (await rest.next()).value;
    return { kind: after ? "moved" : "dropped", seq };
  }
  if (record && !flaw && record.seq < seq) return { kind: "added", seq: record.seq };
  if (after && (await takes(chain, after.record))) return { kind: "added", seq };
  if (!record) return { kind: !after && !ended ? "torn" : "changed", seq };
  return flaw ? { kind: flaw, seq } : { kind: "changed", seq: chain.seq || seq };
}

async function importKey(hex) {
  if (!crypto.subtle || !"".isWellFormed) throw new Unverifiable("unable");
  try {
    return hex && (await crypto.subtle.importKey("raw", fromHex(hex), "Ed25519", false, ["verify"]));
  } catch {
    throw new Unverifiable("unable");
  }
}

// Each of `heads` is a SEQ:HASH that must be in the log.
async function verifyLog(stream, key, heads, progress) {
  const chain = { key: await importKey(key), seq: 0, hash: GENESIS, signed: false };
  const pins = heads.map((head) => head.split(":"));
  const lines = readLines(stream);
  for (let line; (line = (await lines.next()).value); ) {
    const { record } = line;
    if (!(await takes(chain, record))) return { fault: await diagnose(chain, line, lines) };
    if (record.v !== 1) throw new Unverifiable("newer");
    if (pins.some(([seq, hash]) => Number(seq) === record.seq && hash !== record.hash)) {
      return { fault: { kind: "rewritten", seq: record.seq } };
    }
    Object.assign(chain, { seq: record.seq, hash: record.hash, signed: chain.signed || record.sig !== null });
    if (chain.seq % 200 === 0) await progress(chain.seq);
  }
  const missing = pins.find(([seq]) => Number(seq) > chain.seq);
  return missing ? { fault: (await askIfHeld(chain, missing)) ?? { kind: "cut", seq: chain.seq + 1 } } : chain;
}

// The site's word that a missing pin follows this very chain, and when it returns.
async function askIfHeld(chain, [seq, hash]) {
  try {
    const notice = await (await fetch(siteAddress(`held/${hash}.json`), { cache: "no-store" })).json();
    const follows = notice.after === `${chain.seq}:${chain.hash}` && notice.seq === Number(seq);
    return follows && Date.parse(notice.until) >= Date.now() ? { kind: "held", seq, until: notice.until } : null;
  } catch {
    return null;
  }
}

const MEMORY = `verified ${siteAddress().pathname}`;
const FROM_FOLDER = location.protocol === "file:";

function showVerdict(result, lines, values = {}) {
  const verdict = byId("verdict");
  if (result) verdict.dataset.result = result;
  else delete verdict.dataset.result;
  for (const line of verdict.children) line.hidden = !lines.includes(line.dataset.line);
  for (const gap of verdict.querySelectorAll("var")) gap.textContent = values[gap.dataset.name] ?? "";
}

async function check(open) {
  // Read before the log is, so that a page which updates meanwhile pins nothing too new.
  const shown = { ...byId("independent").dataset };
  const [keptKey, keptHead] = recall(MEMORY)?.split(" ") ?? [];
  const key = keptKey || shown.key;
  const progress = (count) => {
    showVerdict(null, ["working"], { count });
    return new Promise((resume) => setTimeout(resume));
  };
  await progress(0);
  const heads = [keptHead, shown.head].filter(Boolean);
  const { fault, seq, hash, signed } = await verifyLog(await open(), key, heads, progress);
  if (fault?.kind === "held") return showVerdict("held", ["held"], fault);
  if (fault) {
    const otherKey = keptKey && keptKey !== shown.key && "other-key";
    return showVerdict(fault.kind, ["failed", fault.kind, otherKey, keptHead && "forget"], fault);
  }
  if (!seq) return showVerdict("ok", ["empty"]);
  const lines = [
    key ? "signed" : signed ? "unchecked" : "unsigned",
    keptHead ? "again" : "first",
    remember(MEMORY, `${key} ${seq}:${hash}`) ? "kept" : "not-kept",
  ];
  showVerdict("ok", ["ok", "limits", ...lines], { count: seq, head: keptHead?.split(":")[0] });
}

async function download() {
  const reply = await fetch(siteAddress("decisions.jsonl"), { cache: "no-store" });
  if (!reply.ok || reply.headers.get("Content-Type")?.includes("html")) throw new Unverifiable("unreadable");
  return reply.body;
}

async function runCheck(open) {
  byId("check").disabled = true;
  try {
    await check(open);
  } catch (error) {
    const cause = error instanceof Unverifiable ? error.message : "unreadable";
    showVerdict(cause, [cause]);
  } finally {
    byId("check").disabled = false;
    byId("chosen").value = "";
  }
}

byId("check").hidden = false;
byId("check").onclick = () => (FROM_FOLDER ? byId("chosen").click() : runCheck(download));
byId("chosen").onchange = ({ target }) => target.files[0] && runCheck(() => target.files[0].stream());
byId("forget").onclick = () => {
  remember(MEMORY, null);
  showVerdict(null, FROM_FOLDER ? ["choose"] : []);
};
if (FROM_FOLDER) showVerdict(null, ["choose"]);
