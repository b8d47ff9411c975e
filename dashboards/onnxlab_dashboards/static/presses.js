// Keeps a press that was meant for one button from reaching another that has taken its place.

const SETTLE_MS = 1000;
const PRESSED = "onnxlab-pressed";

// A button that has only just appeared cannot have been read yet. One that needs a field filled in
// first is safe as it is.
export function settle(root) {
  for (const form of [root, ...root.querySelectorAll("form")]) {
    if (!form.matches("form:has([data-action]):not(:has([required]))")) continue;
    form.ariaBusy = "true";
    form.querySelector("[data-action]").ariaDisabled = "true";
    setTimeout(() => {
      form.ariaBusy = form.querySelector("[data-action]").ariaDisabled = null;
    }, SETTLE_MS);
  }
}

// The next page's buttons settle too. A browser may be set to deny its storage.
export function leaveFor(url) {
  try { sessionStorage.setItem(PRESSED, "yes"); } catch { /* The rest still holds. */ }
  location.assign(url);
}

try {
  if (sessionStorage.getItem(PRESSED)) settle(document.body);
  sessionStorage.removeItem(PRESSED);
} catch { /* As above. */ }

// The second half of a double click, and a key that is held down, are no new press.
document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("[data-action]")) event.preventDefault();
});
document.addEventListener("keydown", (event) => {
  if (event.repeat && event.key === "Enter" && event.target.matches("input, button")) {
    event.preventDefault();
  }
});
