// These workflows use regular activities, since local activities are not persisted individually.
const { proxyActivities } = require('@temporalio/workflow');

/** @typedef {(activity: string, n: number) => Promise<number>} Workflow */

const activities = proxyActivities({ startToCloseTimeout: '5m' });

/** @type {Workflow} */
exports.chain10 = async function chain10(activity, n) {
  for (let i = 0; i < 10; i++) n = await activities[activity](n);
  return n;
};

/** @type {Workflow} */
exports.fan100 = async function fan100(activity, n) {
  const results = await Promise.all(Array.from({ length: 100 }, () => activities[activity](n)));
  return results.reduce((sum, result) => sum + result);
};
