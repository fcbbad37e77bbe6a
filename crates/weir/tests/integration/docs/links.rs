//! Links within the repository resolve. External links are not followed.

use super::page::Page;
use crate::support::get_repository_root;

#[test]
fn every_link_resolves_to_a_file_and_a_heading() {
    let mut broken = Vec::new();
    for page in Page::read_all(&["README.md", "CONTRIBUTING.md", "CHANGELOG.md", "docs", "examples"]) {
        for link in page.links.iter().filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.path.clone() } else { page.path.parent().unwrap().join(file) };
            if !target.exists()
                || !anchor.is_empty() && !Page::read(&target).anchors.iter().any(|heading| heading == anchor)
            {
                broken.push(format!("{}: {link}", page.path.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_readme_is_short_and_links_to_every_page() {
    let readme = Page::read(&get_repository_root().join("README.md"));
    assert!(readme.text.lines().count() <= 130);
    for page in Page::read_all(&["docs"]) {
        assert!(
            readme.links.iter().any(|link| get_repository_root().join(link) == page.path),
            "{}",
            page.path.display()
        );
    }
}
