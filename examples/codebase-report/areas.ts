import { z } from 'weir';

export const Area = z.object({ path: z.string(), files: z.int(), changes: z.int() });
type Area = z.infer<typeof Area>;

/** `files` and `changes` are paths from `git -z`. `changes` lists a path once per commit that changed it. */
type History = { files: string; changes: string; count: number; depth: number };

/** Returns the `count` directories whose files changed most often, excluding deleted directories. */
export function rankAreas({ files, changes, count, depth }: History): Area[] {
  const parseDirectories = (listing: string) =>
    listing
      .split('\0')
      .filter(Boolean)
      .map((path) => path.split('/').slice(0, -1).slice(0, depth).join('/') || '.');

  const areas = new Map<string, Area>();
  for (const path of parseDirectories(files)) {
    const area = areas.get(path) ?? { path, files: 0, changes: 0 };
    area.files += 1;
    areas.set(path, area);
  }
  for (const path of parseDirectories(changes)) {
    const area = areas.get(path);
    if (area) area.changes += 1;
  }
  return [...areas.values()].sort((a, b) => b.changes - a.changes || b.files - a.files).slice(0, count);
}
