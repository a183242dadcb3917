// Labelling without a page load: the next target shows at once, while labels are saved in order behind it.

const deck = document.getElementById("review");
const outcome = document.getElementById("outcome");
const cards = [...(deck?.children ?? [])];
const saved = new Set();
let at = 0;
let saving = Promise.resolve();
let unsaved = 0;

function show(index) {
  cards[at].hidden = true;
  at = index;
  cards[at].hidden = false;
  cards[at].focus({ preventScroll: true });
  if (deck.getBoundingClientRect().top < 0) deck.scrollIntoView();
}

function tell(text, failed = false) {
  outcome.textContent = text;
  outcome.className = `review-outcome${failed ? " error" : ""}`;
}

async function save(form, body) {
  try {
    const response = await fetch(form.action, { method: "POST", body, headers: { accept: "text/plain" } });
    if (!response.ok || response.redirected) {
      throw new Error(response.redirected ? "log in again" : `the server answered ${response.status}`);
    }
    saved.add(form);
    document.getElementById("labelled").textContent = (+deck.dataset.labelled + saved.size).toLocaleString("en");
    tell(`Last label: ${await response.text()}`);
  } catch (error) {
    show(Math.min(at, cards.indexOf(form)));
    tell(`The label was not saved (${error.message}). Try again.`, true);
  }
  unsaved -= 1;
}

async function nextBatch() {
  await saving;
  if (at < cards.length - 1) return;
  const url = new URL(location);
  url.searchParams.set("skipped", +deck.dataset.skipped + cards.length - 1 - saved.size);
  location.replace(url);
}

deck?.addEventListener("submit", (event) => {
  event.preventDefault();
  const body = new URLSearchParams(new FormData(event.target, event.submitter));
  unsaved += 1;
  saving = saving.then(() => save(event.target, body));
  show(at + 1);
});

deck?.addEventListener("click", (event) => {
  const control = event.target.closest("[data-skip], [data-back], [data-more]");
  if (!control) return;
  event.preventDefault();
  if (control.matches("[data-more]")) nextBatch();
  else show(at + (control.matches("[data-skip]") ? 1 : -1));
});

// A key that is held down must not label targets that nobody has read.
document.addEventListener("keydown", (event) => {
  if (event.repeat || event.ctrlKey || event.metaKey || event.altKey || !/^[a-z]$/i.test(event.key)) return;
  cards[at]?.querySelector(`[aria-keyshortcuts="${event.key.toUpperCase()}"]`)?.click();
});

addEventListener("beforeunload", (event) => {
  if (unsaved) event.preventDefault();
});
