"use strict";

// Unpacks what packing.py packed.

const ARRAY_TYPES = { u1: Uint8Array, i2: Int16Array, i4: Int32Array, f4: Float32Array, f8: Float64Array };
const MISSING_CODE = 255;

/** Replace every packed array within a value by the array itself. */
async function unpackArrays(value) {
  if (value === null || typeof value !== "object") return value;
  if (value.packed === undefined) {
    await Promise.all(Object.keys(value).map(async (key) => (value[key] = await unpackArrays(value[key]))));
    return value;
  }
  const text = atob(value.packed.replaceAll("-", "+").replaceAll("_", "/"));
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  const response = new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("deflate")));
  return value.type === "json" ? response.json() : new ARRAY_TYPES[value.type](await response.arrayBuffer());
}

/** Return one row of the curves of `pack_curves`. */
function decodeCurve({ codes, lows, steps }, index) {
  const length = codes.length / lows.length;
  const decode = (code) => (code === MISSING_CODE ? NaN : lows[index] + code * steps[index]);
  return Array.from(codes.subarray(index * length, (index + 1) * length), decode);
}
