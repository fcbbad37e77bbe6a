const { DBOS } = require('@dbos-inc/dbos-sdk');
const { Client } = require('pg');
const { increment, callService, spawnProcess, retryUntilReady, serveWorkloads } = require('../steps.cjs');

/** @typedef {import('../steps.cjs').Step} Step */

const url = 'postgresql://postgres@127.0.0.1:5432/postgres';

/** @type {(step: Step) => Step} */
const createChain = (step) => async (n) => {
  for (let i = 0; i < 10; i++) n = await DBOS.runStep(() => step(n), { name: 'step' });
  return n;
};

/** @type {Step} */
const fan100 = async (n) => {
  const pendingSteps = Array.from({ length: 100 }, () => DBOS.runStep(() => increment(n), { name: 'step' }));
  return (await Promise.allSettled(pendingSteps)).reduce(
    (sum, result) => sum + ('value' in result ? result.value : 0),
    0,
  );
};

const workflowFunctions = {
  chain10: createChain(increment),
  'chain10-exec': createChain(spawnProcess),
  'chain10-http': createChain(callService),
  fan100,
};
const workflows = Object.fromEntries(
  Object.entries(workflowFunctions).map(([name, workflow]) => [name, DBOS.registerWorkflow(workflow, { name })]),
);

(async () => {
  await retryUntilReady(async () => {
    const client = new Client(url);
    await client.connect();
    await client.end();
  });
  DBOS.setConfig({ name: 'bench', systemDatabaseUrl: url, enableOTLP: false, logLevel: 'warn' });
  await DBOS.launch();
  serveWorkloads((workload, id, n) => DBOS.withNextWorkflowID(id, () => workflows[workload].call(undefined, n)));
})();
