// The package's entry in Node.

import { readFileSync } from "node:fs";
import { readFile, realpath } from "node:fs/promises";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

import { loadFromUrl, loadWith, type Model } from "./model.js";
import { initSync } from "./toolkit_wasm.js";

export type { Model, Prediction, PredictOptions, Row, Span, Value } from "./model.js";

initSync({ module: readFileSync(new URL("toolkit_wasm_bg.wasm", import.meta.url)) });

/** Loads the bundle in this folder or at this address, and checks its files against its manifest. */
export async function load(bundle: string | URL): Promise<Model> {
  const place = bundle.toString();
  if (/^https?:/i.test(place)) return loadFromUrl(new URL(place));
  // A channel's link is followed once, so that every file is of one version.
  const folder = await realpath(place.startsWith("file:") ? fileURLToPath(place) : place);
  return loadWith((name) => readFile(join(folder, name)));
}
