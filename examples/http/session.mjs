// A session with a cart that goes with it, through the HTTP API. It needs only Node 18 or later.
import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';

const base = `${process.env.LAPSE_URL ?? 'http://127.0.0.1:7480'}/v1/collections/`;
const auth = process.env.LAPSE_TOKEN ? { Authorization: `Bearer ${process.env.LAPSE_TOKEN}` } : {};

// send returns the reply. It retries under one Idempotency-Key, so a write applies once.
async function send(method, path, { body, headers, ...params } = {}) {
  const url = `${base}${path.split('/').map(encodeURIComponent).join('/')}?${new URLSearchParams(params)}`;
  const request = {
    method,
    body: JSON.stringify(body),
    headers: { ...auth, 'Content-Type': 'application/json', 'Idempotency-Key': randomUUID(), ...headers },
  };
  for (let retriesLeft = 9; ; retriesLeft--) {
    try {
      const reply = await fetch(url, request);
      if (reply.ok) return reply;
      const { reason, message } = await reply.json();
      throw Object.assign(new Error(message), { reason, status: reply.status });
    } catch (error) {
      // An error without a status is a failure of the connection.
      if (![undefined, 429, 503, 504].includes(error.status) || !retriesLeft) throw error;
    }
    await sleep(500);
  }
}

const call = async (...args) => (await send(...args)).json();

// events yields a collection's events. If the stream breaks, it resumes after the last id.
async function* events(collection, params) {
  for (let headers = {}; ; await sleep(500)) {
    const reply = await send('GET', `${collection}/events`, { ...params, headers });
    const decoder = new TextDecoder();
    let rest = '';
    try {
      for await (const bytes of reply.body) {
        const blocks = (rest + decoder.decode(bytes, { stream: true })).split('\n\n');
        rest = blocks.pop();
        for (const block of blocks) {
          // A heartbeat has only an id. An error has none, and is followed by the end of the stream.
          const [, id, data] = block.match(/^id: (\d+)(?:\ndata: (.*))?/m) ?? [];
          if (id) headers = { 'Last-Event-ID': id };
          if (data) yield JSON.parse(data);
        }
      }
    } catch {
      // The next request throws an error if the cause lasts.
    }
  }
}

const key = randomUUID();
const session = await call('PUT', `example.sessions/records/${key}`, { body: { user: 'ada' }, ttl: '30m', headers: { 'If-None-Match': '*' } });
await call('PUT', `example.carts/records/${key}`, { body: { items: 0 }, parent: `example.sessions/${key}` });

// The second request repeats the first, as after a timeout.
const addItem = () => call('POST', `example.carts/increment/${key}`, { field: 'items', headers: { 'Idempotency-Key': `add-${key}` } });
await addItem();
console.log(`items in the cart: ${(await addItem()).value.items}`);

await call('POST', `example.sessions/touch/${key}`, { ttl: '100ms', headers: { 'If-Match': `"${session.revision}"` } });
const cascades = events('example.carts', { from: session.revision, only: 'cascade', prefix: key });
await cascades.next();
await cascades.return();
console.log('the cart has gone with its session');

await call('GET', `example.sessions/records/${key}`).catch((error) => console.log(`reading the session gives ${error.status}`));
