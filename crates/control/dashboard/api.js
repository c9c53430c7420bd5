// Calls the daemon that served the page.

/** A call that failed. Its status is 0 if no answer came. */
export class Failure extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }

  /** @param {unknown} error */
  static from(error) {
    return error instanceof Failure ? error : new Failure(0, "the daemon does not answer");
  }

  /** Whether asking again may help. */
  get passing() {
    return this.status === 0 || this.status === 408 || this.status === 429 || this.status >= 500;
  }
}

const PATIENCE_MS = 15_000;

/**
 * @param {string} token
 * @param {string} path Relative to the page, which a proxy may serve under a prefix.
 * @param {string} method
 * @param {object} [body]
 * @returns {Promise<unknown>}
 */
export async function call(token, path, method = "GET", body) {
  if (!/^[!-~]{1,1024}$/.test(token)) throw new Failure(401, "that is not a token");
  const response = await fetch(path, {
    method,
    headers: { authorization: `Bearer ${token}` },
    body: body ? JSON.stringify(body) : null,
    credentials: "omit",
    redirect: "error",
    signal: AbortSignal.timeout(PATIENCE_MS),
  });
  if (response.ok) return response.json();
  const refusal = await response.json().catch(() => null);
  throw new Failure(response.status, String(refusal?.error ?? `the answer has the status ${response.status}`));
}

/**
 * When the answer to a call began to come. A busy page sees it later, which would bend the rates.
 * @param {string} path @param {number} asked
 */
export function arrival(path, asked) {
  const entry = performance.getEntriesByName(new URL(path, location.href).href).at(-1);
  performance.clearResourceTimings();
  return entry instanceof PerformanceResourceTiming && entry.responseStart > asked
    ? entry.responseStart
    : performance.now();
}
