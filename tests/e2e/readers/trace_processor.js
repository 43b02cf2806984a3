// Runs the WebAssembly build of Perfetto's trace processor, as the Perfetto UI's worker does.
// usage: node trace_processor.js UI_DIR < requests > responses   (TraceProcessorRpcStream protos)
"use strict";
const fs = require("fs");
const path = require("path");
const vm = require("vm");

// Or Node would print the line that threw, which is all of the minified engine.
process.on("uncaughtException", (error) => {
  console.error(error.message);
  process.exit(1);
});

const directory = process.argv[2];
const read = (url) => fs.readFileSync(path.join(directory, path.basename(url)));

// The engine expects a browser's worker, and refuses to start where it sees Node.
const worker = {
  WorkerGlobalScope: {},
  location: { href: "http://localhost/engine_bundle.js" },
  console: new console.Console(process.stderr),
  XMLHttpRequest: class {
    open(method, url) { this.response = read(url); }
    send() {}
  },
  crypto: require("crypto").webcrypto,
  performance, setTimeout, clearTimeout, TextDecoder, URL, Uint8Array,
};
worker.self = worker;
vm.runInNewContext(read("engine_bundle.js").toString(), worker);

const responses = [];
const port = { postMessage: (bytes) => responses.push(Buffer.from(bytes)) };
worker.onmessage({ data: port });

// The engine gives no sign that it is ready, but Node does once nothing is left to wait for.
process.once("beforeExit", () => {
  port.onmessage({ data: new Uint8Array(fs.readFileSync(0)) });
  process.stdout.write(Buffer.concat(responses));
});
