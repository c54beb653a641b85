// What feeds a box and what it feeds, among the boxes that show. A closed group counts as one step.

class Lineage {
  constructor(boxes) {
    this.boxes = boxes;
    this.by = { reads: new Map(), makes: new Map() };
    for (const [id, box] of Object.entries(boxes)) {
      for (const [side, map] of Object.entries(this.by)) {
        for (const tensor of box[side]) (map.get(tensor) ?? map.set(tensor, []).get(tensor)).push(id);
      }
    }
  }

  // `side` is "reads" for the boxes that feed this one, and "makes" for those that it feeds.
  neighbours(id, side) {
    const others = this.by[side === "reads" ? "makes" : "reads"];
    return this.boxes[id][side].flatMap((tensor) => others.get(tensor) ?? []);
  }

  // The box and the groups around it, innermost first.
  around(id) {
    return id ? [id, ...this.around(this.boxes[id].parent)] : [];
  }

  // The boxes reached from one, the groups that hold them, and the tensors on the way.
  trace(start, side) {
    const boxes = new Set([start]);
    for (const id of boxes) this.neighbours(id, side).forEach((other) => boxes.add(other));
    const tensors = new Set([...boxes].flatMap((id) => this.boxes[id][side]));
    return { boxes, tensors, holders: new Set([...boxes].flatMap((id) => this.around(id))) };
  }

  // Where an arrow key leads: along an edge, or to the nearest box at that side.
  step(id, key) {
    const middle = (other) => {
      const [x, y, width, height] = this.boxes[other].rect;
      return [x + width / 2, y + height / 2];
    };
    const [x, y] = middle(id);
    const sign = { ArrowLeft: -1, ArrowRight: 1 }[key];
    const beside = (other) => !this.boxes[other].open && sign * (middle(other)[0] - x) > 20 && Math.abs(middle(other)[1] - y) < 120;
    const options = sign ? Object.keys(this.boxes).filter(beside) : this.neighbours(id, key === "ArrowUp" ? "reads" : "makes");
    const distance = (other) => Math.abs(middle(other)[0] - x) + 3 * Math.abs(middle(other)[1] - y);
    return options.filter((other) => other !== id).sort((a, b) => distance(a) - distance(b))[0];
  }
}
