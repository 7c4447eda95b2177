package main

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
)

var (
	markdownLink = regexp.MustCompile(`\]\(([^)\s:]+)\)`)
	heading      = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notInAnchor  = regexp.MustCompile(`[^\w\- ]`)
)

// anchorsOf returns the names that GitHub gives to a page's headings.
func anchorsOf(page string) (anchors []string) {
	for _, match := range heading.FindAllStringSubmatch(fencedBlock.ReplaceAllString(page, ""), -1) {
		anchors = append(anchors, strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-"))
	}
	return anchors
}

// brokenLinks returns a complaint for each link of a page that leads to no file, or not to exactly one heading.
func brokenLinks(files fs.FS, page string) (complaints []string) {
	text, _ := fs.ReadFile(files, page)
	for _, match := range markdownLink.FindAllStringSubmatch(fencedBlock.ReplaceAllString(string(text), ""), -1) {
		file, anchor, _ := strings.Cut(match[1], "#")
		target := page
		if file != "" {
			target = path.Join(path.Dir(page), file)
		}
		if _, err := fs.Stat(files, target); err != nil {
			complaints = append(complaints, fmt.Sprintf("%s: there is no %s", page, target))
			continue
		}
		content, _ := fs.ReadFile(files, target)
		found := len(slices.DeleteFunc(anchorsOf(string(content)), func(each string) bool { return each != anchor }))
		if anchor != "" && found != 1 {
			complaints = append(complaints, fmt.Sprintf("%s: %s has %d headings for #%s", page, target, found, anchor))
		}
	}
	return complaints
}

func TestTheManualsLinksLeadSomewhere(t *testing.T) {
	checkout, index := os.DirFS("../.."), read(t, "docs/README.md")
	for _, pattern := range manualPages {
		pages, _ := fs.Glob(checkout, pattern)
		for _, page := range pages {
			for _, complaint := range brokenLinks(checkout, page) {
				t.Error(complaint)
			}
			if name, inManual := strings.CutPrefix(page, "docs/"); inManual && name != "README.md" && !strings.Contains(index, "]("+name+")") {
				t.Errorf("docs/README.md does not list %s", name)
			}
		}
	}
}

func TestBrokenLinksAreCaught(t *testing.T) {
	files := fstest.MapFS{
		"a/page.md": {Data: []byte("# Top\n[1](#top) [2](../b.md#sluice-run) [3](gone.md) [4](../b.md#none) [5](../b.md#twice)")},
		"b.md":      {Data: []byte("# `sluice run`\n## Twice\n## Twice\n```sh\n# None\n```\n")},
	}
	want := []string{"a/page.md: there is no a/gone.md", "a/page.md: b.md has 0 headings for #none", "a/page.md: b.md has 2 headings for #twice"}
	if got := brokenLinks(files, "a/page.md"); !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}
