// The box for a check's code: Tab indents, Enter keeps the indentation, and a faulty line is selected.

const box = document.getElementById("sourceCode");
let leaving = false;

box.addEventListener("keydown", (event) => {
  const line = box.value.slice(0, box.selectionStart).split("\n").pop();
  const indent = line.match(/^ */)[0] + (line.trimEnd().endsWith(":") ? "    " : "");
  const typed = { Tab: leaving || event.shiftKey ? "" : "    ", Enter: `\n${indent}` }[event.key];
  leaving = event.key === "Escape";
  if (typed && document.execCommand("insertText", false, typed)) event.preventDefault();
});

const faulty = Number(document.querySelector("[data-faulty-line]")?.dataset.faultyLine);
if (faulty) {
  const lines = box.value.split("\n");
  const end = lines.slice(0, faulty).join("\n").length;
  box.focus();
  box.setSelectionRange(end - (lines[faulty - 1] ?? "").length, end);
}
