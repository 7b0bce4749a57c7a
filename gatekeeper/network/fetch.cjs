// Loaded into every Node in the sandbox, through NODE_OPTIONS. It loads nothing before the first fetch.
"use strict";

const DISPATCHER = Symbol.for("undici.globalDispatcher.1");
const [major, minor] = process.versions.node.split(".").map(Number);

if (process.env.NODE_USE_ENV_PROXY === "1" && (major >= 24 || (major === 22 && minor >= 21))) {
  silenceExperimentalWarning();
} else if (typeof globalThis.fetch === "function") {
  const plainFetch = globalThis.fetch;
  let prepared = false;
  globalThis.fetch = function fetch(input, init = undefined) {
    if (!prepared) {
      prepared = true;
      installDispatcher();
    }
    return plainFetch(input, init);
  };
}

// These releases obey NODE_USE_ENV_PROXY, and some then warn at every start.
function silenceExperimentalWarning() {
  for (const listener of process.listeners("warning")) {
    process.off("warning", listener);
    process.on("warning", (warning) => warning.code === "UNDICI-EHPA" || listener(warning));
  }
}

function installDispatcher() {
  if (globalThis[DISPATCHER] && globalThis[DISPATCHER].constructor.name !== "Agent") return; // the program's own
  if (require("http").setGlobalProxyFromEnv) return require("http").setGlobalProxyFromEnv();
  new Response(); // loads Node's copy of undici, whose Agent has no public name
  if (globalThis[DISPATCHER]) globalThis[DISPATCHER] = new globalThis[DISPATCHER].constructor({ connect });
}

function connect({ protocol, hostname, port }, callback) {
  const net = require("net");
  const secure = protocol === "https:";
  const host = hostname.replace(/^\[|\]$/g, "");
  const proxy = process.env[secure ? "https_proxy" : "http_proxy"];
  const exempt = (process.env.no_proxy || "").split(",");
  port = Number(port) || (secure ? 443 : 80);

  const ready = (socket, event) =>
    new Promise((resolve, reject) => socket.once(event, () => resolve(socket)).once("error", reject));
  const direct = !proxy || exempt.some((entry) => (entry[0] === "." ? host.endsWith(entry) : host === entry));
  const opened = direct
    ? ready(net.connect({ host, port }), "connect")
    : tunnel(proxy, `${net.isIPv6(host) ? `[${host}]` : host}:${port}`);
  opened
    .then((socket) => {
      if (!secure) return socket;
      const servername = net.isIP(host) ? undefined : host;
      return ready(require("tls").connect({ socket, host, servername }), "secureConnect");
    })
    .then((socket) => callback(null, socket.setNoDelay(true)), callback);
}

function tunnel(proxy, target) {
  return new Promise((resolve, reject) => {
    const { hostname, port, username, password } = new URL(proxy);
    const credentials = Buffer.from(decodeURIComponent(`${username}:${password}`)).toString("base64");
    const headers = { Host: target, "Proxy-Authorization": `Basic ${credentials}` };
    require("http")
      .request({ hostname, port, method: "CONNECT", path: target, headers, agent: false })
      .once("connect", ({ statusCode, statusMessage }, socket) => {
        if (statusCode === 200) return resolve(socket);
        socket.destroy();
        reject(new Error(`the proxy answered ${statusCode} ${statusMessage} for ${target}`));
      })
      .once("error", reject)
      .end();
  });
}
