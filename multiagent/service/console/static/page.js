// What every view needs: filling the page with the service's fragments, refreshing it, and reporting faults.

import { act } from "./api.js";

export const $ = (selector, within = document) => within.querySelector(selector);
export const pause = (seconds) => new Promise((resolve) => setTimeout(resolve, seconds * 1000));

// The only way for a string to become markup. The service has escaped what is in it.
const policy = globalThis.trustedTypes?.createPolicy("fragments", { createHTML: (html) => html });
const filled = new WeakMap();
const clock = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

/** Replaces an element's content, but keeps what the operator has opened, scrolled, focused or begun to type. */
export function fill(element, html) {
  if (!element || filled.get(element) === html) return;
  filled.set(element, html);
  const parsed = document.createElement("template");
  parsed.innerHTML = policy?.createHTML(html) ?? html;
  const fresh = parsed.content;
  for (const time of fresh.querySelectorAll("time")) time.textContent = clock.format(new Date(time.dateTime));

  const focused = element.contains(document.activeElement) && document.activeElement.id;
  const scrolled = [...element.querySelectorAll("[id]")].map((old) => [old.id, old.scrollLeft, old.scrollTop]);
  for (const old of element.querySelectorAll("details[id][open]")) fresh.getElementById(old.id)?.setAttribute("open", "");
  // What has data-kept never changes, and stays in place: moving it would break off typing and lose its scrolling.
  const staying = new Map([...element.children].filter((old) => old.matches("[data-kept]")).map((old) => [old.id, old]));
  const children = [...fresh.childNodes].map((child) => staying.get(child.id) ?? child);
  for (const old of [...element.childNodes]) if (!children.includes(old)) old.remove();
  children.forEach((child, index) => {
    if (element.childNodes[index] !== child) element.insertBefore(child, element.childNodes[index] ?? null);
  });
  for (const [id, left, top] of scrolled) if (left || top) document.getElementById(id)?.scrollTo(left, top);
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
}

export function show({ html }) {
  for (const [id, content] of Object.entries(html)) fill(document.getElementById(id), content);
}

let fading;
export function toast(text, tone = "good") {
  Object.assign($("#toast"), { textContent: text, className: `notice ${tone}` });
  clearTimeout(fading);
  fading = setTimeout(() => ($("#toast").textContent = ""), tone === "good" ? 4000 : 12000);
}

/** Runs `load` now, every so often, and when the returned function is called; never two at once. */
export function keepFresh(load, seconds, signal) {
  let wake;
  (async () => {
    while (!signal.aborted) {
      const asked = new Promise((resolve) => (wake = resolve));
      try {
        if (!document.hidden) await load();
        $("#trouble").textContent = "";
      } catch (error) {
        if (!signal.aborted) $("#trouble").textContent = error.message;
      }
      await Promise.all([pause(0.15), Promise.race([asked, pause(seconds)])]);
    }
  })();
  const refresh = () => wake();
  document.addEventListener("visibilitychange", refresh, { signal });
  addEventListener("acted", refresh, { signal });
  return refresh;
}

/** Does what a button asks, once, and says if it fails. */
export async function attempt(button, work) {
  const area = button.form ?? button;
  if (area.ariaBusy) return;
  area.ariaBusy = "true";
  try {
    await work();
  } catch (error) {
    toast(error.message, "bad");
  }
  area.ariaBusy = null;
  dispatchEvent(new Event("acted"));
}

// The cards of the inbox, wherever they are shown. A double click's second half may land on the next card.
addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.matches("[data-post]")) event.preventDefault();
});
addEventListener("submit", (event) => {
  const { target: form, submitter } = event;
  if (form.method !== "dialog") event.preventDefault();
  const { post, sends, happened, said } = submitter?.dataset ?? {};
  if (!post) return;
  attempt(submitter, async () => {
    const job = await act(post, { ...(sends && { [sends]: form[sends].value }), happened: happened && happened === "true" });
    if (job.error) throw new Error(job.error);
    toast(said);
    if (post.endsWith("/reply")) return form.reset();
    if (form.contains(document.activeElement)) $("main").focus();
    form.hidden = true;
  });
});
