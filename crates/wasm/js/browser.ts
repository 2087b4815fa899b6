// The package's entry in a browser or a web worker.

import { loadFromUrl, type Model } from "./model.js";
import start from "./toolkit_wasm.js";

export type { Model, Prediction, PredictOptions, Row, Span, Value } from "./model.js";

// Starting twice would replace the memory of the models that are loaded.
let started: Promise<unknown> | undefined;

/** Loads the bundle whose folder is at this address, and checks its files against its manifest. */
export async function load(bundle: string | URL): Promise<Model> {
  started ??= start().catch((error: unknown) => {
    started = undefined;
    throw error;
  });
  await started;
  return loadFromUrl(new URL(bundle, globalThis.location?.href));
}
