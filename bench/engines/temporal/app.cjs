const { Client } = require('@temporalio/client');
const { DefaultLogger, NativeConnection, Runtime, Worker } = require('@temporalio/worker');
const { increment, callService, spawnProcess, retryUntilReady, serveWorkloads } = require('../steps.cjs');

/** @type {Record<string, [workflow: string, activity: string]>} */
const workloads = {
  chain10: ['chain10', 'increment'],
  'chain10-exec': ['chain10', 'spawnProcess'],
  'chain10-http': ['chain10', 'callService'],
  fan100: ['fan100', 'increment'],
};
const taskQueue = 'bench';

(async () => {
  Runtime.install({ logger: new DefaultLogger('WARN') });
  const connection = await retryUntilReady(() => NativeConnection.connect({ address: '127.0.0.1:7233' }));
  const workflowBundle = { codePath: `${process.env.CACHE}/sdks/bundle.js` };
  const worker = await Worker.create({
    connection,
    taskQueue,
    workflowBundle,
    activities: { increment, callService, spawnProcess },
  });
  const client = new Client({ connection });
  const workerCompletion = worker.run();
  serveWorkloads((workload, workflowId, n) => {
    const [workflow, activity] = workloads[workload];
    return client.workflow.execute(workflow, { taskQueue, workflowId, args: [activity, n], requestEagerStart: true });
  });
  await workerCompletion;
})();
