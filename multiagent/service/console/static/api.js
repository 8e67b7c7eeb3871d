// Calls to the service. The URLs are relative, since the app may be mounted under a prefix.

class Refusal extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

async function request(path, options) {
  const headers = { "Content-Type": "application/json" };
  if (sessionStorage.token) headers.Authorization = `Bearer ${sessionStorage.token}`;
  const response = await fetch(`../v1/${path}`, { ...options, headers }).catch((error) => {
    throw error.name === "AbortError" ? error : new Refusal("The service cannot be reached.");
  });
  if (response.ok) return response;
  if (response.status === 401) dispatchEvent(new Event("signedout"));
  const body = await response.json().catch(() => null);
  throw new Refusal(body?.error?.message ?? `The service answered ${response.status}.`, response.status);
}

export const get = async (path, signal) => (await request(path, { signal })).json();

const posting = (body) => ({ method: "POST", body: JSON.stringify(body) });

export const post = async (path, body) => (await request(path, posting(body))).json();

/** An operator's action, with their name for the record. */
export const act = (path, body) => post(path, { by: localStorage.by || undefined, ...body });

/** The events of a stream, until it ends or the reader leaves. EventSource cannot send a token. */
export async function* follow(path, options) {
  const reader = (await request(path, options)).body.pipeThrough(new TextDecoderStream()).getReader();
  try {
    let rest = "";
    for (let chunk; !(chunk = await reader.read()).done; ) {
      const lines = (rest + chunk.value).split("\n");
      rest = lines.pop();
      for (const line of lines) if (line.startsWith("data: ")) yield JSON.parse(line.slice(6));
    }
  } finally {
    await reader.cancel();
  }
}

/** The message's job. It asks for a stream only because the model then streams to the conversation's readers. */
export async function send(message) {
  for await (const event of follow("messages?mode=stream", posting(message))) if (event.type === "job") return event;
  throw new Refusal("The service did not confirm the message.");
}
