const [source, translation, status, file] = ["source", "translation", "status", "file"].map((id) =>
  document.getElementById(id),
);
const MESSAGES = {
  cut: "The translation reached the length limit, and is cut short.",
  refused: "That text, or a sentence of it, is too long for this model.",
  moved: "A number, link or emoji found no place, and stands at the end of its sentence.",
  unread: "The model's vocabulary lacks a character of that text.",
};

let translator;
let queue = Promise.resolve();
let isWaiting = false;

// Only ever textContent: neither the user's text nor the model's is markup.
function show(state, message, text = "") {
  status.dataset.state = state;
  status.textContent = message;
  translation.textContent = text;
}

/** Runs one job at a time, so that a model is never replaced while it translates. */
function enqueue(failure, job) {
  queue = queue.then(job).catch((error) => show("error", `${failure} ${error.message ?? error}`));
}

function open(name, read) {
  enqueue(`Could not load ${name}.`, async () => {
    show("loading", `Loading ${name}…`);
    // Imported here, so that a missing `npm install` is shown too.
    const [{ loadTranslator }, bytes] = await Promise.all([import("./translator.js"), read()]);
    const loaded = await loadTranslator(new Uint8Array(bytes));
    translator?.delete();
    translator = loaded;
    refresh();
  });
}

/** Translates what is typed by the time its turn comes, so that fast typing builds no backlog. */
function refresh() {
  if (isWaiting) return;
  isWaiting = true;
  enqueue("Could not translate.", async () => {
    await new Promise((resolve) => setTimeout(resolve));
    isWaiting = false;
    if (!translator) return;
    const [text, started] = [source.value, performance.now()];
    const result = await translator.translate(text);
    const done = text.trim() ? `Translated in ${Math.round(performance.now() - started)} ms.` : "Ready.";
    show(result.status, MESSAGES[result.status] ?? done, result.text);
  });
}

async function download(name) {
  const response = await fetch(name);
  if (!response.ok) throw new Error(`The server answered ${response.status}.`);
  return response.arrayBuffer();
}

source.addEventListener("input", refresh);
file.addEventListener("change", () => {
  const [chosen] = file.files;
  if (chosen) open(chosen.name, () => chosen.arrayBuffer());
});
open("model.tflite", () => download("model.tflite"));
