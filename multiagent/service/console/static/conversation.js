// One conversation: its messages beside a turn's trace, both live.

import { act, follow, get, post, send } from "./api.js";
import { $, attempt, fill, keepFresh, pause, show } from "./page.js";

const PAGE = 60;

export function conversation(query, signal, team) {
  const root = $(".desk"), composer = $("#composer"), live = $("#live"), scroll = $(".scroll");
  let id = query.get("id"), user, turn = 0, shown = PAGE, acknowledgedSeq = 0, paging, refresh, following;
  const path = () => `conversations/${encodeURIComponent(id)}`;
  // Only in a conversation that this tab started does the operator speak as the customer, whose yes can approve.
  const trying = () => !id || Boolean(sessionStorage[`trying ${id}`]);

  /** Keeps the newest line in sight, unless the reader has scrolled away from it; then keeps their place. */
  function pinned(change) {
    const fromEnd = scroll.scrollHeight - scroll.scrollTop, atEnd = fromEnd < scroll.clientHeight + 40;
    change();
    if (atEnd) scroll.scrollTop = scroll.scrollHeight;
    else if (paging) scroll.scrollTop = scroll.scrollHeight - fromEnd;
    paging = false;
  }

  async function load() {
    const answer = await get(`console/${path()}?turn=${turn}&shown=${shown}`, signal);
    const { facts } = answer;
    user = facts.user || undefined;
    // The service accepts a typed yes only for a reply that was delivered to the customer, who is this tab.
    if (trying() && facts.seq > acknowledgedSeq) {
      acknowledgedSeq = (await get(`${path()}?acknowledge=true&after=${acknowledgedSeq}&limit=1000`, signal)).seq;
    }
    pinned(() => {
      show(answer);
      composer.hidden = false;
      live.hidden = $("#stop").hidden = !facts.busy;
      if (!facts.busy) $("p", live).textContent = "";
    });
    for (const line of root.querySelectorAll("[data-turn]")) line.classList.toggle("traced", +line.dataset.turn === facts.turn);
    $("h1").textContent = `${trying() ? "Trying as" : "Conversation with"} ${user ?? "an anonymous customer"}`;
    $("#take-over").hidden = facts.withPerson || trying();
    $("#hand-back").hidden = !facts.withPerson;
    $("#export").hidden = false;
    following ??= listen(facts.seq);
    if (facts.busy) pause(1).then(refresh); // a job can end a moment after its last event
  }

  async function listen(after) {
    const text = $("p", live);
    while (!signal.aborted) {
      try {
        for await (const event of follow(`${path()}/events?after=${after}`, { signal })) {
          if (event.type === "delta") pinned(() => text.append(event.text));
          else if (event.type === "reset") text.textContent = event.text;
          else {
            after = event.seq;
            if (event.type === "done") [text.textContent, $("#heard").textContent] = ["", event.result.reply];
            refresh();
          }
        }
      } catch {
        refresh(); // which says what is wrong
      }
      await pause(2);
    }
  }

  function start() {
    $("#as").hidden = true;
    $("#name").textContent = id;
    refresh = keepFresh(load, 30, signal);
  }

  composer.text.ariaLabel = trying() ? "Message as the customer" : "Reply as an operator";
  composer.text.placeholder = trying() ? "Message as the customer" : "Reply yourself. This takes over from the team.";
  composer.text.onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    composer.requestSubmit();
  };
  composer.onsubmit = () =>
    attempt($("button", composer), async () => {
      const text = composer.text.value;
      if (trying()) {
        user ??= id ? undefined : composer.user.value.trim() || undefined;
        const job = await send({ text, conversation: id ?? undefined, user });
        if (!id && !signal.aborted) {
          id = job.conversation;
          Object.assign(sessionStorage, { [`trying ${id}`]: "yes", user: user ?? "" });
          history.pushState(null, "", `#/conversation?${new URLSearchParams({ id })}`);
          start();
        }
      } else await act(`${path()}/reply`, { text });
      composer.text.value = composer.text.value.replace(text, "");
      turn = 0;
      scroll.scrollTop = scroll.scrollHeight;
    });

  const onClick = (name, work) => ($(name).onclick = () => attempt($(name), work));
  onClick("#stop", () => post(`${path()}/cancel`));
  onClick("#take-over", () => act(`${path()}/take-over`));
  onClick("#hand-back", () => act(`${path()}/hand-back`));
  onClick("#export", async () => {
    const { text } = await get(`console/${path()}/scenario`, signal);
    $("dialog pre").textContent = text;
    URL.revokeObjectURL($("dialog a").href);
    $("dialog a").href = URL.createObjectURL(new Blob([text], { type: "application/yaml" }));
    $("dialog").showModal();
  });

  root.onclick = (event) => {
    const { dataset, hash } = event.target.closest("button, a") ?? { dataset: {} };
    if ("opens" in dataset) {
      event.preventDefault();
      const details = $(hash).closest("details");
      details.open = true;
      $("summary", details).focus();
      details.scrollIntoView({ block: "nearest" });
    } else if ("more" in dataset) {
      shown += PAGE;
      paging = true;
      refresh();
    } else if (dataset.showTurn) {
      turn = +dataset.showTurn;
      $("#trace").scrollIntoView({ block: "nearest" });
      refresh();
    }
  };

  // Prompts are most of a journal, so each is fetched when its step is opened.
  const prompts = new Map();
  async function opened({ target }) {
    const place = target.open && $("[data-prompt]", target);
    if (!place) return;
    const seq = place.dataset.prompt;
    await attempt(place, async () => {
      if (!prompts.has(seq)) prompts.set(seq, (await get(`console/${path()}/prompt?seq=${seq}`, signal)).html.prompt);
      fill(place, prompts.get(seq));
    });
  }
  root.addEventListener("toggle", opened, true);

  if (id) {
    $("h1").textContent = "Conversation";
    composer.hidden = true;
    for (const part of ["#lines", "#trace"]) $(part).replaceChildren();
    return start();
  }
  composer.user.value = sessionStorage.user ?? "";
  composer.text.focus();
  for (const { name, description } of team.workers) {
    for (const [tag, textContent] of [["dt", name], ["dd", description]]) {
      $("#trace dl").append(Object.assign(document.createElement(tag), { textContent }));
    }
  }
}
