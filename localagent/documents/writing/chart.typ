// Draws what chart_picture.py has placed. Every string is shown as it is.
#let data = json(bytes(sys.inputs.data))
#let colours = data.colours.map(rgb)
#let (full, faint, dark) = (640pt, rgb("E2E2E2"), rgb("555555"))

#set page(width: full + 40pt, height: auto, margin: 20pt, fill: white)
#set text(10pt, font: sys.inputs.fonts.split("|"), lang: sys.inputs.language, dir: ltr, fill: rgb("222222"))
#set text(region: sys.inputs.region) if sys.inputs.region != ""
#set par(leading: 0.45em)
#set block(spacing: 12pt)
#show regex("[!-~]{36,}"): it => it.text.clusters().join(box())

#let words(it) = box(text(dir: if it.contains(regex("^\P{L}*[\p{Arabic}\p{Hebrew}]")) { rtl } else { ltr }, it))
#let swatch(number) = box(width: 9pt, height: 9pt, radius: 1.5pt, baseline: 0.8pt, fill: colours.at(number))

// Puts a side of `body`, or its middle, at a point.
#let pin(x, y, body, side: center + horizon) = context {
  let size = measure(body)
  let across = if side.x == left { 0 } else if side.x == right { 1 } else { 0.5 }
  let down = if side.y == top { 0 } else if side.y == bottom { 1 } else { 0.5 }
  place(top + left, dx: x - size.width * across, dy: y - size.height * down, box(width: size.width + 0.1pt, body))
}

#let widest(texts) = calc.max(0pt, ..texts.map(it => measure(words(it)).width))

// The ticks that have `gap` between them. Names on equal steps are thinned evenly.
#let thinned(ticks, width, gap) = {
  let kept = ()
  for tick in ticks {
    if kept == () or (tick.first() - kept.last().first()) * width >= gap { kept.push(tick) }
  }
  kept
}

#let below(ticks, width) = {
  let needed = widest(ticks.map(array.last)) + 8pt
  if thinned(ticks, width, needed).len() == ticks.len() {
    return block(width: width, height: 12pt, for (at, it) in ticks { pin(at * width, 4pt, words(it), side: center + top) })
  }
  block(width: width, height: needed * 0.64 + 12pt, for (at, it) in thinned(ticks, width, 17pt) {
    let turned = rotate(-40deg, origin: right + horizon, box(width: needed, align(right, words(it))))
    place(top + left, dx: at * width - needed + 2pt, dy: 3pt, turned)
  })
}

#let marks(width, height) = {
  let (sideways, zero) = (data.sideways, data.zero)
  let point(label, value) = if sideways { (value * width, label * height) } else { (label * width, (1 - value) * height) }
  let stroked(start, end, colour) = place(top + left, line(start: start, end: end, stroke: 0.6pt + colour))
  for (at, _) in data.values.ticks { stroked(point(0, at), point(1, at), faint) }
  if data.bars == () { for (at, _) in data.labels.ticks.filter(_ => data.labels.ticks.len() < 20) { stroked(point(at, 0), point(at, 1), faint) } }
  for (number, start, size, value, figure) in data.bars {
    let corners = (point(start, zero), point(start, value), point(start + size * 0.94, value), point(start + size * 0.94, zero))
    place(top + left, polygon(fill: colours.at(number), ..corners))
    if figure != "" {
      let ((x, y), sign) = (point(start + size * 0.47, value), if value < zero { -1 } else { 1 })
      let figure = text(8.5pt, figure)
      // Beside the axis, a negative bar's figure has room that its own end may lack.
      if sideways { pin(calc.max(x, zero * width) + 4pt, y, figure, side: left + horizon) } else {
        pin(x, calc.min(y, (1 - zero) * height) - 4pt, figure, side: center + bottom)
      }
    }
  }
  stroked(point(0, zero), point(1, zero), dark)
  for (number, run) in data.lines {
    let (first, ..rest) = run.map(each => point(..each))
    let pen = (paint: colours.at(number), thickness: if run.len() > 200 { 1pt } else { 1.8pt }, join: "round")
    place(top + left, curve(stroke: pen, curve.move(first), ..rest.map(curve.line)))
  }
  for (number, run) in data.dots {
    let radius = if data.faint { 1.7pt } else { 2.8pt }
    let dot = circle(radius: radius, fill: colours.at(number).transparentize(if data.faint { 45% } else { 0% }))
    for (x, y) in run.map(each => point(..each)) { place(top + left, dx: x - radius, dy: y - radius, dot) }
  }
}

#let plot() = context {
  let (side, foot) = if data.sideways { (data.labels, data.values) } else { (data.values, data.labels) }
  let height = if data.sideways { data.height * 1pt } else { 290pt }
  let names = calc.min(widest(side.ticks.map(array.last)) + 1pt, 220pt)
  let feet = foot.ticks.map(array.last)
  // A slanted label reaches to the left of its tick, and the last one stands out on the right.
  let gutter = calc.max(names, calc.min(widest(feet.slice(0, calc.min(3, feet.len()))) * 0.75 - 50pt, 110pt)) + 6pt
  let figures = if data.sideways { widest(data.bars.map(array.last)) } else { 0pt }
  let width = full - 34pt - gutter - calc.max(figures, calc.min(widest(feet) / 2, 40pt))
  v(4pt)
  grid(
    columns: (34pt, gutter, width),
    align(left + horizon, rotate(-90deg, reflow: true, box(width: height, align(center, strong(words(side.title)))))),
    block(width: gutter, height: height, for (at, it) in side.ticks {
      let y = (if data.sideways { at } else { 1 - at }) * height
      pin(gutter - 6pt, y, box(width: names, align(right, words(it))), side: right + horizon)
    }),
    block(width: width, height: height, marks(width, height)),
    [], [], pad(top: 3pt, below(foot.ticks, width)),
    [], [], pad(top: 10pt, align(center, strong(words(foot.title)))),
  )
}

#let pie() = {
  let (radius, done) = (130pt, 0)
  let at(share, reach) = (radius + reach * calc.sin(share * 360deg), radius - reach * calc.cos(share * 360deg))
  let disc = block(width: 2 * radius, height: 2 * radius, for (number, (share, .., percent)) in data.slices.enumerate() {
    let steps = calc.ceil(share * 180) + 1
    let rim = range(steps + 1).map(step => at(done + share * step / steps, radius))
    let (colour, corners) = (colours.at(number), if share < 1 { ((radius, radius), ..rim) } else { rim })
    if share > 0 { place(top + left, polygon(fill: colour, stroke: (paint: white, join: "round"), ..corners)) }
    if share >= 0.045 {
      let ink = if oklab(colour).components().first() > 68% { black } else { white }
      pin(..at(done + share / 2, radius * if share < 0.1 { 0.78 } else { 0.64 }), text(ink, strong(percent)))
    }
    done += share
  })
  let rows = data.slices.enumerate().map(((number, (_, name, ..figures))) => (swatch(number), words(name), ..figures))
  let key = grid(
    columns: 4,
    align: (left + horizon, left + horizon, right + horizon, right + horizon),
    column-gutter: (6pt, 16pt, 12pt),
    row-gutter: 10pt,
    [], ..data.heads.map(it => strong(words(it))), [],
    ..rows.flatten(),
  )
  align(center, grid(columns: 2, align: horizon, column-gutter: 30pt, disc, key))
}

#if data.title != "" { align(center, text(14pt, strong(words(data.title)))) }
#if data.legend != () {
  set par(leading: 0.8em)
  align(center, data.legend.enumerate().map(((number, it)) => box[#swatch(number)~#words(it)]).join(h(14pt, weak: true)))
}
#if "slices" in data { pie() } else { plot() }
