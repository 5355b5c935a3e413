// Fills generated/ from the Python package: the guard, and the types of scripts.
// It needs nothing but Node, so `npm pack` works in a fresh clone.
import { cpSync, mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";

const python = new URL("../ptc_emulator/", import.meta.url);
const generated = new URL("generated/", import.meta.url);

/** The TypeScript type of a JSON Schema, as far as the script schema goes. */
function typeOf(schema) {
  if (schema === true) return "unknown";
  if (schema.$ref) return schema.$ref.split("/").at(-1);
  if ("const" in schema) return JSON.stringify(schema.const);
  if (schema.enum) return union(schema.enum.map((value) => JSON.stringify(value)));
  if (schema.anyOf) return union(schema.anyOf.map(typeOf));
  if (Array.isArray(schema.type)) return union(schema.type.map((type) => typeOf({ type })));
  if (schema.properties) return `{\n${fields(schema).join("")}}`;
  if (schema.type === "array") return `ReadonlyArray<${typeOf(schema.items ?? {})}>`;
  if (schema.type === "object")
    return `Record<string, ${typeOf(schema.additionalProperties ?? {})}>`;
  return schema.type === "integer" ? "number" : (schema.type ?? "unknown");
}

function union(types) {
  return [...new Set(types)].join(" | ");
}

function fields({ properties, required = [] }) {
  return Object.entries(properties).map(([name, field]) => {
    const mark = required.includes(name) ? "" : "?";
    return `${comment(field, "  ")}  ${name}${mark}: ${typeOf(field)};\n`;
  });
}

function comment({ description }, indent = "") {
  return description ? `${indent}/** ${description.replaceAll("*/", "*\\/")} */\n` : "";
}

const { $defs } = JSON.parse(readFileSync(new URL("scripts/script.schema.json", python), "utf8"));
const types = Object.entries($defs).map(
  ([name, schema]) => `${comment(schema)}export type ${name} = ${typeOf(schema)};\n`,
);

rmSync(generated, { recursive: true, force: true });
mkdirSync(generated);
writeFileSync(new URL("script.d.cts", generated), types.join("\n"));
cpSync(new URL("../../LICENSE", import.meta.url), new URL("LICENSE", generated));
cpSync(new URL("testkit/guard/", python), new URL("guard/", generated), {
  recursive: true,
  filter: (file) => !file.endsWith("__pycache__"),
});
