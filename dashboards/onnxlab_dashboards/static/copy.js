// A Copy button copies the code beside it. It also runs inlined in a report.

const SHOWN_MS = 2000;

// Browsers offer navigator.clipboard only over HTTPS and on localhost.
async function copy(code) {
  try {
    await navigator.clipboard.writeText(code.textContent);
    return true;
  } catch {
    getSelection().selectAllChildren(code);
    return document.execCommand("copy");
  }
}

document.addEventListener("click", async ({ target }) => {
  const button = target.closest("button.copy");
  if (!button) return;
  const code = button.parentNode.querySelector("pre, code");
  const copied = await copy(code);
  if (copied) code.dispatchEvent(new Event("copied", { bubbles: true }));
  button.textContent = copied ? "Copied" : "Press Ctrl+C";
  setTimeout(() => { button.textContent = "Copy"; }, SHOWN_MS);
});
