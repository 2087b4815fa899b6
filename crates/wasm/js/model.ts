// A loaded bundle, wherever its files come from.

import { Files, type Predictor } from "./toolkit_wasm.js";

/** A text, or an object with the model's columns. */
export type Row = string | Readonly<Record<string, unknown>>;

/** `text.slice(start, end)` is its value. */
export interface Span {
  start: number;
  end: number;
  label: string;
  /** A generator gives none. */
  score?: number;
}

/** A typed or chosen field's value in standard form, or null and the `reason`. A copied one has its `text`. */
export interface Value {
  value: string | number | boolean | null;
  text?: string;
  reason?: string;
  score?: number;
}

/** As `toolkit predict` prints it. */
export interface Prediction {
  id?: unknown;
  label?: string | null;
  score?: number;
  guess?: string;
  abstained?: boolean;
  labels?: string[];
  scores?: Record<string, number>;
  fields?: Record<string, string | string[]>;
  spans?: Span[];
  values?: Record<string, Value | Value[]>;
  withheld?: (Span | { label: string; guess: string; score: number })[];
  novelty?: number;
  truncated?: boolean;
  top?: { label: string; score: number }[];
  error?: string;
}

export interface PredictOptions {
  /** Adds so many of the best labels. */
  top?: number;
}

export interface Model {
  /** The text columns that it reads. */
  readonly columns: readonly string[];
  /** Throws for a row that cannot be answered. */
  predict(row: Row, options?: PredictOptions): Prediction;
  /** A row that cannot be answered gets `{ error }`. */
  predict(rows: readonly Row[], options?: PredictOptions): Prediction[];
  /** Gives its memory back now, and not when it is collected. */
  free(): void;
}

class LoadedModel implements Model {
  readonly columns: readonly string[];
  readonly #predictor: Predictor;

  constructor(predictor: Predictor) {
    this.#predictor = predictor;
    this.columns = predictor.columns();
  }

  predict(row: Row, options?: PredictOptions): Prediction;
  predict(rows: readonly Row[], options?: PredictOptions): Prediction[];
  predict(rows: Row | readonly Row[], { top = 0 }: PredictOptions = {}): Prediction | Prediction[] {
    if (!Array.isArray(rows)) return withId(rows, this.#answer(rows, top));
    return rows.map((row: unknown) => {
      try {
        return withId(row, this.#answer(row, top));
      } catch (error) {
        if (!(error instanceof Error) || error instanceof WebAssembly.RuntimeError) throw error;
        return withId(row, { error: error.message.split("\nhelp: ")[0] });
      }
    });
  }

  #answer(row: unknown, top: number): Prediction {
    return JSON.parse(this.#predictor.predict(cellsOf(row, this.columns), top)) as Prediction;
  }

  free(): void {
    this.#predictor.free();
  }
}

function isObject(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null;
}

function withId(row: unknown, answer: Prediction): Prediction {
  return isObject(row) && "id" in row ? { id: row.id, ...answer } : answer;
}

/** The row's text for each of the model's columns. */
function cellsOf(row: unknown, columns: readonly string[]): string[] {
  const help = `help: the model reads: ${columns.join(", ")}`;
  if (!isObject(row)) {
    if (columns.length > 1) throw new Error(`the row is no object\n${help}`);
    return [textOf(row)];
  }
  if (columns.length === 1 && !(columns[0] in row) && "text" in row) return [textOf(row.text)];
  const texts = isObject(row.texts) ? row.texts : row;
  return columns.map((column) => {
    if (!(column in texts)) throw new Error(`the row has no \`${column}\`\n${help}`);
    return textOf(texts[column]);
  });
}

function textOf(cell: unknown): string {
  if (cell === null || cell === undefined) return "";
  if (typeof cell === "string" || typeof cell === "number") return String(cell);
  throw new Error(`a value of the type ${typeof cell} is no text\nhelp: give a string`);
}

/** `read` gives a file by its path in the bundle. Each is checked against the manifest. */
export async function loadWith(read: (name: string) => Promise<Uint8Array>): Promise<Model> {
  const files = new Files(await read("manifest.json"));
  try {
    const arrived = await Promise.all(files.names().map(async (name) => [name, await read(name)] as const));
    for (const [name, bytes] of arrived) files.add(name, bytes);
    return new LoadedModel(files.load());
  } finally {
    files.free();
  }
}

export function loadFromUrl(bundle: URL): Promise<Model> {
  return loadWith(async (name) => {
    const url = new URL(bundle);
    url.pathname = `${url.pathname.replace(/\/$/, "")}/${name.split("/").map(encodeURIComponent).join("/")}`;
    const response = await fetch(url);
    if (!response.ok) {
      throw new Error(`${url.pathname}: the server answered ${response.status}\nhelp: name a bundle's folder`);
    }
    return new Uint8Array(await response.arrayBuffer());
  });
}
