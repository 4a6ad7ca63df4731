// Runs a keras-tfm export with LiteRT.js. This file is all that an app of your own needs.
import { Tensor, getGlobalLiteRtPromise, loadAndCompile, loadLiteRt } from "@litertjs/core";

const WASM_FOLDER = new URL("node_modules/@litertjs/core/wasm/", import.meta.url).href;
const STATUSES = ["whole", "cut", "refused", "moved", "unread"];

/** Takes the bytes of a .tflite file. */
export async function loadTranslator(bytes) {
  if (new TextDecoder().decode(bytes.subarray(4, 8)) !== "TFL3") {
    throw new Error("It is not a .tflite file.");
  }
  await (getGlobalLiteRtPromise() ?? loadLiteRt(WASM_FOLDER));
  const model = await loadAndCompile(bytes, { accelerator: "wasm" });
  const signature = model.signatures.translate_fixed;
  if (!signature) {
    model.delete();
    throw new Error("It has no translate_fixed signature. Export a translator with keras-tfm 0.2 or later.");
  }
  return { translate: (text) => translate(signature, text), delete: () => model.delete() };
}

/** Gives the translation's `text`, and its `status`, which is one of STATUSES. */
async function translate(signature, text) {
  const [room] = signature.getInputDetails()[0].shape;
  const buffer = new Uint8Array(room);
  if (new TextEncoder().encodeInto(text, buffer).read < text.length) {
    return { text: "", status: "refused" };
  }
  // Tensors live in WebAssembly's memory, which no garbage collector frees.
  const tensors = [new Tensor(buffer, [room])];
  try {
    const outputs = await signature.run({ text: tensors[0] });
    tensors.push(...Object.values(outputs));
    const [[length], [status], bytes] = await Promise.all(
      [outputs.length, outputs.status, outputs.text].map((tensor) => tensor.data()),
    );
    return { text: new TextDecoder().decode(bytes.subarray(0, length)), status: STATUSES[status] };
  } finally {
    tensors.forEach((tensor) => tensor.delete());
  }
}
