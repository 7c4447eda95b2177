package screen

import (
	"image/color"

	"github.com/charmbracelet/x/ansi"
)

// style is plain as its zero value.
type style struct {
	// effects has a bit for each of effectNames, at the place of the code that turns it on.
	effects uint8
	// These are indexes into colourNames.
	foreground, background uint8
}

var (
	effectNames = [...]string{
		ansi.AttrBold: "bold", ansi.AttrFaint: "faint", ansi.AttrItalic: "italic", ansi.AttrUnderline: "underline", ansi.AttrReverse: "inverse",
	}
	// Every colour becomes the nearest of these, for which each of the page's themes has a shade that can be read.
	colourNames = [...]string{"", "black", "red", "green", "yellow", "blue", "magenta", "cyan", "white"}
)

// effectOff is added to the code that turns an effect on, to give the one that turns it off.
const effectOff = 20

// apply carries out the parameters of a Select Graphic Rendition code.
func (s *style) apply(params ansi.Params) {
	if len(params) == 0 {
		*s = style{}
	}
	for len(params) > 0 {
		code, taken := params[0].Param(0), 1
		for params[taken-1].HasMore() && taken < len(params) {
			taken++
		}
		switch code {
		case ansi.AttrExtendedForegroundColor, ansi.AttrExtendedBackgroundColor, ansi.AttrExtendedUnderlineColor:
			var exact color.Color
			taken = max(ansi.ReadStyleColor(params, &exact), taken)
			if exact != nil {
				// The codes of the eight plain colours come just before the extended one.
				s.applyOne(code - 8 + int(ansi.Convert16(exact))%8)
			}
		default:
			s.applyOne(code)
		}
		params = params[min(taken, len(params)):]
	}
}

func (s *style) applyOne(code int) {
	among := func(first, last int) bool { return first <= code && code <= last }
	switch {
	case code == ansi.AttrReset:
		*s = style{}
	case among(ansi.AttrBold, ansi.AttrReverse):
		s.effects |= 1 << code
	case code == ansi.AttrNormalIntensity:
		s.effects &^= 1<<ansi.AttrBold | 1<<ansi.AttrFaint
	case among(ansi.AttrNoItalic, ansi.AttrNoReverse):
		s.effects &^= 1 << (code - effectOff)
	case among(ansi.AttrBlackForegroundColor, ansi.AttrWhiteForegroundColor), among(ansi.AttrBrightBlackForegroundColor, ansi.AttrBrightWhiteForegroundColor):
		s.foreground = uint8(code%10) + 1
	case among(ansi.AttrBlackBackgroundColor, ansi.AttrWhiteBackgroundColor), among(ansi.AttrBrightBlackBackgroundColor, ansi.AttrBrightWhiteBackgroundColor):
		s.background = uint8(code%10) + 1
	case code == ansi.AttrDefaultForegroundColor:
		s.foreground = 0
	case code == ansi.AttrDefaultBackgroundColor:
		s.background = 0
	}
}

func (s style) names() (names []string) {
	for code, name := range effectNames {
		if name != "" && s.effects&(1<<code) != 0 {
			names = append(names, name)
		}
	}
	if s.foreground > 0 {
		names = append(names, colourNames[s.foreground])
	}
	if s.background > 0 {
		names = append(names, "on-"+colourNames[s.background])
	}
	return names
}
