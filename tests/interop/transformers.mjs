// Usage: node transformers.mjs TASK BUNDLE, with a JSON array of inputs on standard input.
import { readFileSync } from "node:fs";
import { pipeline } from "@huggingface/transformers";

const [task, bundle] = process.argv.slice(2);
const run = await pipeline(task, bundle, { dtype: "q8", local_files_only: true });
const outputs = [];
for (const input of JSON.parse(readFileSync(0, "utf8"))) outputs.push(await run(input));
console.log(JSON.stringify(outputs));
