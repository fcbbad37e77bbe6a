// The steps and the HTTP server that the Node.js engines share.
const { spawn } = require('node:child_process');
const http = require('node:http');
const { setTimeout: sleep } = require('node:timers/promises');

/** @typedef {(n: number) => Promise<number>} Step */

const agent = new http.Agent({ keepAlive: true });

/**
 * @param {http.IncomingMessage} message
 * @returns {Promise<number>} The field `n` of the JSON body of `message`.
 */
const readInput = (message) =>
  new Promise((resolve, reject) => {
    let body = '';
    message.on('data', (chunk) => {
      body += chunk;
    });
    message.on('error', reject).on('end', () => resolve(JSON.parse(body).n));
  });

/** @type {Step} */
const increment = async (n) => n + 1;

/** @type {Step} */
const spawnProcess = (n) =>
  new Promise((resolve, reject) =>
    spawn('/bin/true', { stdio: 'ignore', env: {} })
      .on('error', reject)
      .on('exit', (code) => (code === 0 ? resolve(n + 1) : reject(new Error(`exit ${code}`)))),
  );

/** @type {Step} Uses `node:http`, which has less overhead than `fetch`. */
const callService = (n) =>
  new Promise((resolve, reject) =>
    http
      .request({ host: '127.0.0.1', port: 9090, method: 'POST', agent }, (response) => resolve(readInput(response)))
      .on('error', reject)
      .end(JSON.stringify({ n })),
  );

/**
 * Responds to POST /WORKLOAD {"n": N} with {"result": …}.
 * @param {(workload: string, key: string, n: number) => Promise<number>} runWorkload
 */
const serveWorkloads = (runWorkload) =>
  http
    .createServer(async (request, response) => {
      try {
        const key = String(request.headers['idempotency-key']);
        response.end(
          JSON.stringify({ result: await runWorkload(String(request.url).slice(1), key, await readInput(request)) }),
        );
      } catch (error) {
        response.writeHead(500).end(String(error));
      }
    })
    .listen(8080, '127.0.0.1');

/**
 * Retries `operation` every 20 ms for about 60 s, while the engine's server starts.
 * @template T
 * @param {() => Promise<T>} operation
 * @returns {Promise<T>}
 */
async function retryUntilReady(operation) {
  for (let remainingRetries = 3000; ; remainingRetries--) {
    try {
      return await operation();
    } catch (error) {
      if (!remainingRetries) throw error;
      await sleep(20);
    }
  }
}

module.exports = { increment, callService, spawnProcess, retryUntilReady, serveWorkloads };
