//! A Markdown page, parsed into its code blocks, links and headings.

use std::{
    fs,
    path::{Path, PathBuf},
};

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

use crate::support::get_repository_root;

pub(crate) struct Page {
    pub path: PathBuf,
    pub text: String,
    pub blocks: Vec<Block>,
    pub links: Vec<String>,
    /// The anchors that GitHub generates from the headings.
    pub anchors: Vec<String>,
}

pub(crate) struct Block {
    /// The file and line, for failure messages.
    pub location: String,
    /// The info string of the opening fence. Its first token is the language.
    info: String,
    pub text: String,
    /// Whether the preceding line is `<!-- not run: REASON -->`.
    pub is_exempt: bool,
}

impl Block {
    pub(crate) fn language(&self) -> &str {
        self.info.split(' ').next().unwrap_or_default()
    }

    /// The `file=` path to which the reader saves the block.
    pub(crate) fn file(&self) -> Option<&str> {
        self.info.split(' ').find_map(|token| token.strip_prefix("file="))
    }

    /// Whether the block demonstrates an error.
    pub(crate) fn expects_errors(&self) -> bool {
        self.info.split(' ').any(|token| token == "invalid")
    }
}

impl Page {
    pub(crate) fn read(path: &Path) -> Self {
        let text = fs::read_to_string(path).unwrap();
        let mut blocks = Vec::new();
        let mut links = Vec::new();
        let mut anchors = Vec::new();
        let mut buffer = String::new();
        let mut info = String::new();
        for (event, range) in Parser::new_ext(&text, Options::ENABLE_TABLES).into_offset_iter() {
            match event {
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => links.push(dest_url.into()),
                Event::Start(Tag::Heading { .. }) => buffer.clear(),
                Event::Start(Tag::CodeBlock(kind)) => {
                    info = if let CodeBlockKind::Fenced(info) = kind { info.into() } else { String::new() };
                    buffer.clear();
                }
                Event::Text(fragment) | Event::Code(fragment) => buffer.push_str(&fragment),
                Event::End(TagEnd::Heading(_)) => {
                    let slug = buffer.to_lowercase().replace(|c: char| !c.is_alphanumeric() && !" -_".contains(c), "");
                    anchors.push(slug.replace(' ', "-"));
                }
                Event::End(TagEnd::CodeBlock) => {
                    let before = &text[..range.start];
                    blocks.push(Block {
                        location: format!("{}:{}", path.display(), before.lines().count() + 1),
                        info: info.clone(),
                        text: buffer.clone(),
                        is_exempt: before
                            .trim_end()
                            .lines()
                            .last()
                            .is_some_and(|line| line.starts_with("<!-- not run: ")),
                    });
                }
                _ => {}
            }
        }
        Self { path: path.into(), text, blocks, links, anchors }
    }

    /// Reads every page in or under `paths`, which are relative to the repository.
    pub(crate) fn read_all(paths: &[&str]) -> Vec<Self> {
        let files =
            paths.iter().flat_map(|path| walkdir::WalkDir::new(get_repository_root().join(path)).sort_by_file_name());
        let files = files.map(|file| file.unwrap().into_path());
        files
            .filter(|file| file.extension().is_some_and(|extension| extension == "md"))
            .map(|file| Self::read(&file))
            .collect()
    }
}
