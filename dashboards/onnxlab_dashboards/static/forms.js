// Buttons call the REST API, and filters change the URL.

import { refresh, steer } from "./live.js";

const csrf = document.querySelector("meta[name=csrf]").content;

function query(form) {
  const parameters = new URLSearchParams(location.search);
  for (const { name } of form.elements) parameters.delete(name);
  for (const name of ["before", "after"]) parameters.delete(name);
  for (const [name, value] of new FormData(form)) if (value) parameters.append(name, value);
  return parameters.size ? `?${parameters}` : "";
}

function fields(form) {
  const named = [...form.elements].filter((field) => field.name && field.value);
  const value = (field) => field.type === "checkbox" ? field.checked : field.value;
  return Object.fromEntries(named.map((field) => [field.name, value(field)]));
}

// fetch cannot say how far an upload is.
function send(form, { request, body, sends }, say) {
  const [method, path] = request.split(" ");
  const xhr = new XMLHttpRequest();
  xhr.open(method, path + (sends === "query" ? query(form) : ""));
  xhr.responseType = "json";
  xhr.setRequestHeader("Onnxlab-Csrf", csrf);
  let content = null;
  if (sends === "bearer") {
    xhr.setRequestHeader("Authorization", `Bearer ${encodeURIComponent(fields(form).token.trim())}`);
  } else if (sends === "files") {
    content = new FormData(form);
    xhr.upload.onprogress = ({ loaded, total }) =>
      say(loaded < total ? `Uploading: ${Math.floor(100 * loaded / total)}%` : "Reading the model…");
  } else if (sends === "json") {
    xhr.setRequestHeader("Content-Type", "application/json");
    content = JSON.stringify({ ...body, ...fields(form) });
  }
  return new Promise((resolve) => {
    xhr.onloadend = () => resolve(xhr);
    xhr.send(content);
  });
}

function refusal({ status, response }, { sends }) {
  if (status === 401 && sends !== "bearer") return "You are not signed in. Reload the page.";
  if (response?.code === "invalid_request") return `${response.detail}.`;
  if (response?.detail) return `${response.detail} ${response.hint}`.replaceAll("`", "");
  const large = sends === "files" ? " The files may be past its limit for an upload." : "";
  return `The lab did not answer. Check that its server runs, and try again.${large}`;
}

async function act(form, button) {
  const action = JSON.parse(button.dataset.action);
  if (form.ariaBusy || (action.confirm && !confirm(action.confirm))) return;
  const output = form.querySelector("output");
  const say = (text, tone = "") => Object.assign(output, { textContent: text, className: tone });
  form.ariaBusy = "true";
  form.dataset.held = "";
  say("");
  const reply = await send(form, action, say);
  form.ariaBusy = null;
  if (reply.status < 200 || reply.status > 299) {
    say(refusal(reply, action), "error");
    if (!form.querySelector("input, textarea")) delete form.dataset.held;
    return;
  }
  const found = reply.response ?? {};
  if (action.then) {
    location.assign(action.then.replace(/{(\w+)}/, (_, key) => encodeURIComponent(found[key])));
    return;
  }
  const shown = Object.keys(action.shows).find((key) => found[key]);
  if (shown) say(action.shows[shown].replace("{}", () => found[shown]), "shown");
  else delete form.dataset.held;
  await refresh(shown ? form : null);
}

const apply = (form) => steer(location.pathname + query(form), "follows" in form.dataset ? null : form);

document.addEventListener("submit", (event) => {
  event.preventDefault();
  if (event.submitter?.dataset.action) act(event.target, event.submitter);
  else apply(event.target);
});

document.addEventListener("input", ({ target: { form } }) => {
  if (form && !("follows" in form.dataset)) form.dataset.held = "";
});

document.addEventListener("change", ({ target }) => {
  if (target.type === "file") target.form.querySelector("button").click();
  else if (target.form && "steers" in target.form.dataset) apply(target.form);
});

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[data-steers]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  steer(link.href);
});

const picker = () => document.querySelector("input[type=file]");
document.addEventListener("dragover", (event) => picker() && event.preventDefault());
document.addEventListener("drop", (event) => {
  if (!picker() || !event.dataTransfer.files.length) return;
  event.preventDefault();
  picker().files = event.dataTransfer.files;
  picker().form.querySelector("button").click();
});
