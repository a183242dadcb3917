// Adding and removing rows of filters, and keeping empty fields out of a search's URL.

function clear(row) {
  row.querySelectorAll(".error").forEach((error) => error.remove());
  for (const control of row.querySelectorAll("input, select")) {
    control.value = control.options?.[0].value ?? "";
    control.removeAttribute("aria-invalid");
    control.removeAttribute("aria-describedby");
  }
}

function add(rows) {
  const row = rows.lastElementChild.cloneNode(true);
  const index = Number(row.querySelector("input").name.match(/\d+/)) + 1;
  clear(row);
  for (const control of row.querySelectorAll("input, select")) {
    const label = control.previousElementSibling;
    label.htmlFor = control.id = control.name = control.name.replace(/\d+/, index);
    label.textContent = label.textContent.replace(/\d+/, index + 1);
  }
  row.querySelector("button").ariaLabel = `Remove filter ${index + 1}`;
  rows.append(row);
  row.querySelector("input").focus();
}

document.addEventListener("click", (event) => {
  const rows = document.querySelector("[data-filter-rows]");
  if (event.target.matches("[data-add-filter]")) {
    event.preventDefault();
    add(rows);
  } else if (event.target.matches("[data-remove-filter]")) {
    const row = event.target.closest(".filter-row");
    if (rows.children.length > 1) row.remove();
    else clear(row);
    rows.lastElementChild.querySelector("input").focus();
  }
});

document.querySelector("[data-short-query]")?.addEventListener("formdata", ({ formData }) => {
  const period = formData.get("period");
  for (const [name, value] of [...formData]) {
    const idle = name.endsWith(".type") && !formData.get(name.replace(".type", ".name"));
    if (!value || idle || (period !== "custom" && ["start", "end"].includes(name))) formData.delete(name);
  }
});
