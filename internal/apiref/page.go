package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"
)

const head = "<!-- `make generate` writes this page from the comments in api/*.proto. -->\n# API reference\n\n" +
	"[The HTTP API](../frameworks/http.md) says how to make a call. A request may spell a field `milli_cpu` or `milliCpu`; answers use the second.\n" +
	"`{}` is a message with no fields.\n"

// wellKnown has the types that JSON writes as strings.
var wellKnown = map[protoreflect.FullName]string{"google.protobuf.Duration": "duration", "google.protobuf.Timestamp": "timestamp"}

type page struct{ strings.Builder }

func render(files []protoreflect.FileDescriptor) string {
	var services []protoreflect.ServiceDescriptor
	var types []protoreflect.Descriptor
	for _, file := range files {
		services, types = append(services, all(file.Services())...), append(types, typesIn(file)...)
	}
	// The largest service is the one that most readers want.
	slices.SortFunc(services, func(a, b protoreflect.ServiceDescriptor) int {
		return cmp.Or(b.Methods().Len()-a.Methods().Len(), cmp.Compare(a.Name(), b.Name()))
	})
	slices.SortFunc(types, func(a, b protoreflect.Descriptor) int { return cmp.Compare(a.FullName(), b.FullName()) })

	var p page
	p.WriteString(head)
	for _, service := range services {
		p.service(service)
	}
	p.paragraph("## Types")
	for _, each := range types {
		p.paragraph("### " + name(each))
		p.paragraph(comment(each))
		switch each := each.(type) {
		case protoreflect.MessageDescriptor:
			table(&p, all(each.Fields()), fieldCells, "Field", "Type")
		case protoreflect.EnumDescriptor:
			table(&p, all(each.Values()), func(protoreflect.EnumValueDescriptor) []string { return nil }, "Value")
		}
	}
	return p.String()
}

func (p *page) service(service protoreflect.ServiceDescriptor) {
	p.paragraph(fmt.Sprintf("## %s service", service.Name()))
	p.paragraph(comment(service))
	p.paragraph(fmt.Sprintf("Calls go to `/%s/CALL`. The source is [%[2]s](../../%[2]s).", service.FullName(), service.ParentFile().Path()))
	stream := map[bool]string{true: "stream of "}
	table(p, all(service.Methods()), func(m protoreflect.MethodDescriptor) []string {
		return []string{stream[m.IsStreamingClient()] + link(m.Input()), stream[m.IsStreamingServer()] + link(m.Output())}
	}, "Call", "Request", "Response")
}

// table gives each item a row of its name, its cells and its comment. An empty line in the source starts a new table,
// so that a comment on a group stands over that group alone.
func table[D protoreflect.Descriptor](p *page, items []D, cells func(D) []string, columns ...string) {
	for i, item := range items {
		at := location(item)
		for _, text := range at.LeadingDetachedComments {
			p.paragraph(markdown(text))
		}
		if i == 0 || at.StartLine-strings.Count(at.LeadingComments, "\n") > location(items[i-1]).EndLine+1 {
			p.paragraph("| " + strings.Join(columns, " | ") + " | Notes |\n" + strings.Repeat("|---", len(columns)+1) + "|")
		}
		notes := strings.ReplaceAll(comment(item), "|", `\|`)
		fmt.Fprintf(p, "| %s |\n", strings.Join(slices.Concat([]string{"`" + string(item.Name()) + "`"}, cells(item), []string{notes}), " | "))
	}
}

func (p *page) paragraph(text string) {
	if text != "" {
		p.WriteString("\n" + text + "\n")
	}
}

func fieldCells(field protoreflect.FieldDescriptor) []string {
	kind := typeOf(field)
	switch {
	case field.IsMap():
		kind = "map of " + typeOf(field.MapKey()) + " to " + typeOf(field.MapValue())
	case field.IsList():
		kind = "list of " + kind
	case field.HasOptionalKeyword():
		kind = "optional " + kind
	case field.ContainingOneof() != nil:
		kind += fmt.Sprintf(" (oneof `%s`)", field.ContainingOneof().Name())
	}
	return []string{kind}
}

func typeOf(field protoreflect.FieldDescriptor) string {
	switch {
	case field.Message() != nil:
		return link(field.Message())
	case field.Enum() != nil:
		return link(field.Enum())
	}
	return field.Kind().String()
}

func link(to protoreflect.Descriptor) string {
	if known, ok := wellKnown[to.FullName()]; ok {
		return known
	}
	if message, ok := to.(protoreflect.MessageDescriptor); ok && message.Fields().Len() == 0 {
		return "`{}`"
	}
	return fmt.Sprintf("[%s](#%s)", name(to), strings.ToLower(strings.ReplaceAll(name(to), ".", "")))
}

func name(of protoreflect.Descriptor) string {
	return strings.TrimPrefix(string(of.FullName()), string(of.ParentFile().Package())+".")
}

type scope interface {
	Messages() protoreflect.MessageDescriptors
	Enums() protoreflect.EnumDescriptors
}

// typesIn returns the messages and enums, at any depth, that need a section.
func typesIn(s scope) (types []protoreflect.Descriptor) {
	for _, enum := range all(s.Enums()) {
		types = append(types, enum)
	}
	for _, message := range all(s.Messages()) {
		if !message.IsMapEntry() && message.Fields().Len() > 0 {
			types = append(types, message)
		}
		types = append(types, typesIn(message)...)
	}
	return types
}

func all[D any](list interface {
	Len() int
	Get(int) D
}) []D {
	items := make([]D, list.Len())
	for i := range items {
		items[i] = list.Get(i)
	}
	return items
}

func location(of protoreflect.Descriptor) protoreflect.SourceLocation {
	return of.ParentFile().SourceLocations().ByDescriptor(of)
}

func comment(on protoreflect.Descriptor) string {
	return markdown(location(on).LeadingComments + " " + location(on).TrailingComments)
}

var escaper = strings.NewReplacer("<", `\<`, "*", `\*`, "~", `\~`)

// markdown puts a comment on one line, where only its backquotes mean anything.
func markdown(comment string) string {
	parts := strings.Split(strings.Join(strings.Fields(comment), " "), "`")
	for i := 0; i < len(parts); i += 2 {
		parts[i] = escaper.Replace(parts[i])
	}
	return strings.Join(parts, "`")
}
