// Calls to ncekit, whose address holds the token.

export class Offline extends Error {}

export async function call(name, body = {}) {
  let response;
  try {
    response = await fetch(new URL(name, import.meta.url), { method: "POST", body: JSON.stringify(body) });
  } catch {
    throw new Offline("ncekit review has stopped. The labels that were confirmed are safe. Start it again, and open the address that it prints.");
  }
  if (response.status === 403) {
    throw new Offline("ncekit review has been started again. Open the new address that it printed.");
  }
  if (response.status === 400) throw new Error((await response.json()).error);
  if (!response.ok) throw new Error("ncekit failed at this. Its terminal has the cause.");
  return response.json();
}
