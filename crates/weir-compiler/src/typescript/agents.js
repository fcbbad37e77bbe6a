/** @param {{ list: any, bases: Record<string, any> }} given */
({ list, bases }) => {
  if (!Array.isArray(list)) return { problem: '`agents` must be a list' };
  const agents = new Map();
  for (const own of list) {
    const name = own?.name;
    if (typeof name !== 'string' || name === '') return { problem: 'each agent needs a `name`' };
    if (agents.has(name)) return { problem: `two agents are named \`${name}\`` };
    if (own.extends !== undefined && !Object.hasOwn(bases, own.extends)) {
      return { problem: `\`${name}\` extends \`${own.extends}\`, which is not in .claude/agents` };
    }
    const base = bases[own.extends] ?? {};
    const { description, model, tools, skills, systemPrompt } = { ...base, ...own };
    if (typeof systemPrompt !== 'string' && own.extends === undefined) {
      return { problem: `\`${name}\` needs \`systemPrompt\` or \`extends\`` };
    }
    const all = own.skillsMerge === 'append' ? [...new Set([...(base.skills ?? []), ...(own.skills ?? [])])] : skills;
    agents.set(name, { description, prompt: systemPrompt, tools, model, skills: all?.length ? all : undefined });
  }
  return { agents: Object.fromEntries(agents) };
};
