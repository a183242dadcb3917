// The rule form's preview, without leaving the page.

const form = document.getElementById("rule");
const preview = document.getElementById("preview");

function showDefaultModel() {
  if (!form.elements.llmConnectionId) return;
  const model = form.elements.llmConnectionId.selectedOptions[0]?.dataset.model;
  form.elements["modelParams.model"].placeholder = model || "The model's name";
}

function showErrors(page) {
  const settings = document.getElementById("settings");
  if (page.querySelector("#settings .notice.bad")) {
    settings.replaceChildren(...page.getElementById("settings").childNodes);
    settings.dispatchEvent(new Event("console:added", { bubbles: true }));
    settings.querySelector(".notice.bad").scrollIntoView({ block: "nearest" });
    settings.querySelector('[aria-invalid="true"]')?.focus();
    showDefaultModel();
  } else {
    settings.querySelectorAll(".error, .notice.bad").forEach((error) => error.remove());
    settings.querySelectorAll("[aria-invalid]").forEach((control) => control.removeAttribute("aria-invalid"));
  }
}

async function load(button) {
  const body = new URLSearchParams(new FormData(form, button));
  const response = await fetch(form.action, { method: "POST", body });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!page.getElementById("preview")) {
    const loggedOut = "Your login has ended. Log in in another tab, then try again.";
    throw new Error(response.status === 401 ? loggedOut : page.querySelector(".empty p")?.textContent);
  }
  preview.replaceChildren(...page.getElementById("preview").childNodes);
  showErrors(page);
}

form.addEventListener("submit", async (event) => {
  if (!event.submitter?.matches("[data-preview]")) return;
  event.preventDefault();
  if (preview.ariaBusy) return;
  preview.ariaBusy = "true";
  try {
    await load(event.submitter);
  } catch (error) {
    const textContent = `The preview failed. ${error.message}`;
    preview.replaceChildren(Object.assign(document.createElement("p"), { className: "error", textContent }));
  }
  preview.ariaBusy = null;
});

form.addEventListener("change", showDefaultModel);
showDefaultModel();
