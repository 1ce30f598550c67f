// Text from the user or the model only ever becomes textContent or an image, so it stays text.

const PAUSE = 200; // Milliseconds without typing before a request.
const ALTERNATIVES = 3;
const WRITTEN = {
  l2r: "→ Left to right won.",
  r2l: "← Right to left won.",
  both: "→← Each direction wrote a part.",
  mixed: "→← The sentences came from different directions.",
  copy: "Copied, since there was nothing to translate.",
};

const find = (selector) => document.querySelector(selector);
const form = find("form");
const details = find("details");

let current = new AbortController(); // Each edit ends it, and with it every older answer.
let timer;

async function post(path, fields, signal) {
  const response = await fetch(path, {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({ ...Object.fromEntries(new FormData(form)), ...fields }),
    signal,
  }).catch(() => Promise.reject(new Error("The server cannot be reached.")));
  if (response.ok) return response;
  const answer = await response.json().catch(() => ({}));
  throw new Error(answer.error ?? `The server answered with status ${response.status}.`);
}

function show({ translatedText = "", alternatives = [], status = "", error = "" }) {
  const item = (textContent) => Object.assign(document.createElement("li"), { textContent });
  find("#translation").textContent = translatedText;
  find("#others ol").replaceChildren(...alternatives.map(item));
  find("#others").hidden = !alternatives.length;
  find("#status").textContent = status;
  find("#error").textContent = error;
  find("#again").hidden = !error;
}

function showPicture({ svg = "", error = "" }) {
  const src = `data:image/svg+xml,${encodeURIComponent(svg)}`;
  const alt = "The words that each direction wrote and read, step by step";
  find("#picture").replaceChildren(svg && Object.assign(new Image(), { src, alt }));
  find("#picture-error").textContent = error;
}

// Shows what `ask` gives, or its error, unless the text has been edited since.
async function answer(ask, display) {
  const { signal } = current;
  if (!form.q.value.trim()) return;
  const result = await ask(signal).catch((error) => ({ error: error.message }));
  if (!signal.aborted) display(result);
}

async function translation(signal) {
  const fields = { ...form.dataset, alternatives: ALTERNATIVES };
  const found = await (await post("translate", fields, signal)).json();
  const notes = [
    WRITTEN[found.direction],
    found.truncated && "The output reached the length limit.",
    found.shortened && "Only the beginning was read.",
  ];
  return { ...found, status: notes.filter(Boolean).join(" ") };
}

async function picture(signal) {
  return { svg: await (await post("picture", {}, signal)).text() };
}

function draw() {
  if (details.open) answer(picture, showPicture);
}

function edited() {
  current.abort();
  current = new AbortController();
  show({ status: form.q.value.trim() && "Translating…" });
  showPicture({});
  clearTimeout(timer);
  timer = setTimeout(() => {
    answer(translation, show);
    draw();
  }, PAUSE);
}

form.addEventListener("input", edited);
form.addEventListener("submit", (event) => {
  event.preventDefault();
  edited();
});
find("#again").addEventListener("click", () => {
  form.q.focus();
  edited();
});
details.addEventListener("toggle", draw);
addEventListener("pageshow", edited); // A browser may have restored the fields.
