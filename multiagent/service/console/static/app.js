// Signs the operator in, and shows the view that the address names.

import { get } from "./api.js";
import { conversation } from "./conversation.js";
import { $, keepFresh, show, toast } from "./page.js";

const PAGE = 50;
let team, leaving;

/** A view that is one of the service's fragments, with its filters kept in the address. */
const listing = (name, seconds) => (query, signal) => {
  const form = $("[data-filters]");
  let shown = PAGE;
  for (const field of form?.elements ?? []) field.value = query.get(field.name) ?? field.value;
  const filters = () => new URLSearchParams(new FormData(form ?? undefined));

  async function load() {
    const answer = await get(`console/${name}?${filters()}&shown=${shown}`, signal);
    show(answer);
    if ($("#behind")) $("#behind").hidden = !answer.facts.behind;
    if (answer.facts.behind) refresh();
  }
  const refresh = keepFresh(load, seconds, signal);
  $(".page").onclick = ({ target }) => {
    if (!target.matches("[data-more]")) return;
    shown += PAGE;
    refresh();
  };
  form?.addEventListener("input", () => {
    history.replaceState(null, "", `#/${name}?${filters()}`);
    shown = PAGE;
    refresh();
  });
};

const VIEWS = {
  overview: listing("overview", 30),
  inbox: listing("inbox", 5),
  conversations: listing("conversations", 15),
  conversation,
  try: conversation,
};

function open(template) {
  leaving?.abort();
  leaving = new AbortController();
  $("#trouble").textContent = "";
  $("main").replaceChildren($(`template#${template}`).content.cloneNode(true));
  $("main").focus();
  return leaving.signal;
}

function signIn() {
  if ($(".sign-in")) return;
  team = undefined;
  $("nav").hidden = true;
  open("sign-in");
  const form = $(".sign-in");
  form.token.focus();
  form.onsubmit = () => {
    sessionStorage.token = form.token.value.trim();
    route();
  };
}

async function route() {
  if (location.hash.startsWith("#token=")) {
    sessionStorage.token = location.hash.slice("#token=".length);
    history.replaceState(null, "", "#/overview");
  }
  try {
    team ??= await get("team");
  } catch (error) {
    if (error.status !== 401) toast(error.message, "bad");
    else if (sessionStorage.token) toast("That token is not accepted.", "bad");
    return signIn();
  }
  $("nav").hidden = false;
  $("#team").textContent = team.name;
  $("#model").textContent = team.model;
  $("#draft-mode").hidden = !team.draft;
  $(".signature").hidden = Boolean(team.operator);

  const [asked, query] = location.hash.slice(2).split("?");
  const name = Object.hasOwn(VIEWS, asked) ? asked : "overview";
  const signal = open(name === "try" ? "conversation" : name);
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#/${name}` ? "page" : null;
  document.title = `${$("h1").textContent} · ${team.name}`;
  VIEWS[name](new URLSearchParams(query), signal, team);
  if (name !== "inbox") keepFresh(async () => show(await get("console/inbox?shown=0", signal)), 10, signal);
}

$("#by").value = localStorage.by ?? "";
$("#by").oninput = () => (localStorage.by = $("#by").value.trim());
addEventListener("signedout", signIn);
addEventListener("hashchange", route);
route();
