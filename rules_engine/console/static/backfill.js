// Keeps the runs of the Backfill tab current while one of them is active.

const runs = document.querySelector("[data-backfill-runs]");
let shown = "";

async function refresh() {
  // A button that is being pressed, or has the keyboard, must not be replaced under its user.
  const inUse = () => runs.querySelector("button:active, :focus-visible");
  const reply = document.hidden ? null : await fetch(runs.dataset.backfillRuns, { redirect: "error" }).catch(() => null);
  const html = reply?.ok ? await reply.text().catch(() => shown) : shown;
  if (html !== shown && !inUse()) {
    runs.innerHTML = shown = html;
    runs.dispatchEvent(new Event("console:added", { bubbles: true }));
  }
  watch();
}

function watch() {
  if (runs.querySelector("[data-active]")) setTimeout(refresh, 1000);
}

// An estimate belongs to the values that it was made for.
document.querySelector("[data-backfill-form]").addEventListener("input", () => {
  document.querySelector("[data-backfill-estimate]")?.remove();
});

watch();
