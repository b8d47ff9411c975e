// What a button answers, under its form. A message lasts while it is true. A secret is shown only
// once by the lab, so nothing but leaving the page takes it away.

const make = (tag, properties) => Object.assign(document.createElement(tag), properties);

export function say(form, text, tone = "") {
  const output = form.querySelector("output");
  output?.querySelector(".message")?.remove();
  if (text) output.append(make("span", { className: `message ${tone}`, textContent: text }));
}

export function reveal(form, secret, about) {
  const shown = make("span", { className: "secret code" });
  shown.dataset.uncopied = "";
  shown.append(
    make("code", { textContent: secret }),
    make("button", { type: "button", className: "copy", textContent: "Copy" }),
    make("small", { textContent: `${about} Copy it now: it is shown this once.` }),
  );
  form.querySelector("output").prepend(shown);
}

for (const type of ["copy", "copied"]) {
  document.addEventListener(type, ({ target }) => {
    for (const secret of document.querySelectorAll(".secret")) {
      const selected = getSelection().toString().includes(secret.firstChild.textContent);
      if (type === "copy" ? selected : secret.contains(target)) delete secret.dataset.uncopied;
    }
  });
}

addEventListener("beforeunload", (event) => {
  if (document.querySelector("[data-uncopied]")) event.preventDefault();
});
