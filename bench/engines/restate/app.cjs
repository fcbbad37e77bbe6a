const http2 = require('node:http2');
const restate = require('@restatedev/restate-sdk');
const { increment, callService, spawnProcess, retryUntilReady } = require('../steps.cjs');

/** @typedef {(context: restate.Context, input: { n: number }) => Promise<{ result: number }>} Handler */

/** @type {(step: import('../steps.cjs').Step) => Handler} */
const createChain =
  (step) =>
  async (context, { n }) => {
    for (let i = 0; i < 10; i++) n = await context.run('step', () => step(n));
    return { result: n };
  };

/** @type {Handler} */
const fan100 = async (context, { n }) => {
  const results = await restate.RestatePromise.all(
    Array.from({ length: 100 }, () => context.run('step', () => increment(n))),
  );
  return { result: results.reduce((sum, result) => sum + result) };
};

const handlers = {
  chain10: createChain(increment),
  chain10_exec: createChain(spawnProcess),
  chain10_http: createChain(callService),
  fan100,
};
const services = [restate.service({ name: 'bench', handlers })];

http2.createServer(restate.createEndpointHandler({ services })).listen(9080, '127.0.0.1', () =>
  retryUntilReady(async () => {
    const response = await fetch('http://127.0.0.1:9070/deployments', {
      method: 'POST',
      headers: { 'content-type': 'application/json' },
      body: JSON.stringify({ uri: 'http://127.0.0.1:9080' }),
    });
    if (!response.ok) throw new Error(await response.text());
  }),
);
