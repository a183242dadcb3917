// An estimate belongs to the values that it was made for.

document.querySelector("[data-backfill-form]").addEventListener("input", () => {
  document.querySelector("[data-backfill-estimate]")?.remove();
});
